// The subcommands of sdp. To add one, write its add_ function and list it here.
#pragma once

#include <array>

#include "tools/sdp/options.h"

namespace sdp::tools {

// Each declares its options on `sdp.subcommand(...)`, and gives that an action.
void add_run(Command& sdp);
void add_stat(Command& sdp);
void add_doctor(Command& sdp);
void add_config(Command& sdp);
void add_tune(Command& sdp);
void add_keygen(Command& sdp);
void add_systemd(Command& sdp);

inline constexpr std::array commands{
    add_run, add_stat, add_doctor, add_config, add_tune, add_keygen, add_systemd,
};

}  // namespace sdp::tools
