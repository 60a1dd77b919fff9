// Starts and owns a worker. The library reads its settings once, so each run needs fresh ones.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "tools/sdpperf/control.h"
#include "tools/sdpperf/line_channel.h"

namespace sdp::perf {

class WorkerProcess {
public:
    explicit WorkerProcess(const Order& order);
    WorkerProcess(const WorkerProcess&) = delete;
    WorkerProcess& operator=(const WorkerProcess&) = delete;
    ~WorkerProcess();

    // The worker's next line. If it has died, the error says how.
    std::string receive(double timeout_seconds, const LineChannel* onlooker = nullptr);

private:
    void give_time_to_exit();

    std::optional<LineChannel> control_;
    pid_t pid_ = 0;
    std::optional<int> status_;
};

}  // namespace sdp::perf
