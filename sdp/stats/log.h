// The library's log. It never blocks, raises a signal, allocates or touches errno.
#pragma once

// The host may bring another release of fmt, and std::locale would bring most of libstdc++.
#ifndef FMT_HEADER_ONLY
#define FMT_HEADER_ONLY 1
#endif
#define FMT_STATIC_THOUSANDS_SEPARATOR ','
#define FMT_USE_LOCALE 0
#include <fmt/format.h>

#include "config/config.h"

namespace sdp {

// OFED's levels.
inline constexpr int log_error = 9;
inline constexpr int log_warning = 8;
inline constexpr int log_connection = 7;
inline constexpr int log_rule = 4;
inline constexpr int log_debug = 1;

// Call it before other threads log. Until then, errors go to syslog.
void log_configure(const config::Config& config) noexcept;
bool log_enabled(int level) noexcept;
void log_formatted(int level, fmt::string_view format, fmt::format_args arguments) noexcept;

template <class Format>
fmt::string_view unchecked(const Format& format) noexcept {
#if FMT_VERSION >= 100000
    return format.get();
#else
    return format;
#endif
}

// A long message is cut short, and one that the destination has no room for is dropped.
template <class... Arguments>
void log(int level, fmt::format_string<Arguments...> format, Arguments&&... arguments) noexcept {
    if (log_enabled(level))
        log_formatted(level, unchecked(format), fmt::make_format_args(arguments...));
}

}  // namespace sdp
