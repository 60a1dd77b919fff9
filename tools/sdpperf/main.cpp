// sdpperf's command line.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "config/words.h"
#include "tools/common/text.h"
#include "tools/sdpperf/client.h"
#include "tools/sdpperf/compare.h"
#include "tools/sdpperf/export.h"
#include "tools/sdpperf/netperf_flags.h"
#include "tools/sdpperf/report.h"
#include "tools/sdpperf/save.h"
#include "tools/sdpperf/server.h"
#include "tools/sdpperf/worker.h"

namespace sdp::perf {
namespace {

constexpr int usage_status = 2;
constexpr std::size_t default_request_bytes = 64;

struct Options {
    Spec spec;
    Server server;
    bool json = false;
};

struct RunOptions : Options {
    std::optional<std::size_t> write_bytes, read_bytes;
    std::vector<std::size_t> request_response;
    std::optional<Mode> server_mode;
    Style style;
    std::optional<std::string> selectors;
};

struct CompareOptions : Options {
    Sweep sweep;
    std::string save_prefix;
};

std::size_t parse_size(std::string_view text) {
    if (const auto bytes = config::parse_size(text)) return *bytes;
    throw std::runtime_error{config::quoted(text) + " is not a size, such as 100, 64K or 1M"};
}

std::size_t parse_count(std::string_view text) {
    if (const auto count = config::parse_number(text, INT32_MAX)) return *count;
    throw std::runtime_error{config::quoted(text) + " is not a whole number in range"};
}

Mode parse_mode(std::string_view text) {
    constexpr auto names = names_of(Mode{});
    return static_cast<Mode>(1 + index_of_choice(std::span{names}.subspan(1), text));
}

template <class Parse>
auto parse_list(std::string_view text, Parse parse) {
    std::vector<std::invoke_result_t<Parse, std::string_view>> items;
    for (std::size_t start = 0; start <= text.size();) {
        const std::size_t comma = std::min(text.find(',', start), text.size());
        items.push_back(parse(config::trim(text.substr(start, comma - start))));
        start = comma + 1;
    }
    return items;
}

// As in netperf, one value stands for both, and "A," or ",B" leaves the other as `usual`.
template <class Parse, class Item>
auto parse_one_or_two(std::string_view text, Parse parse, Item usual) {
    const bool has_one = text.find_first_not_of(", ") != std::string_view::npos;
    auto items = parse_list(text, [&](std::string_view item) {
        return item.empty() && has_one ? usual : static_cast<Item>(parse(item));
    });
    if (items.size() > 2) throw std::runtime_error{"give one value, or two with a comma between"};
    return items;
}

template <class Item>
std::vector<Item> without_repeats(const std::vector<Item>& items) {
    std::vector<Item> kept;
    for (const Item& item : items) {
        if (std::ranges::find(kept, item) == kept.end()) kept.push_back(item);
    }
    return kept;
}

// An option whose `take` throws to refuse a value.
CLI::Option* add(CLI::App& app, const std::string& flags, const std::string& value_name,
                 const std::string& help, std::function<void(std::string_view)> take) {
    const auto checked = [flags, take = std::move(take)](const std::string& text) {
        try {
            take(text);
        } catch (const std::runtime_error& error) {
            throw CLI::ValidationError{flags, error.what()};
        }
    };
    return app.add_option_function<std::string>(flags, checked, help)->type_name(value_name);
}

void add_shared_options(CLI::App& app, Options& options) {
    Spec& spec = options.spec;
    auto* host =
        app.add_option("-H,--host", options.server.host,
                       "An 'sdpperf server' to run against; without it both ends run here")
            ->type_name("HOST")
            ->check([](const std::string& text) { return text.empty() ? "is empty" : ""; });
    app.add_option("-p,--port", options.server.port, "The server's port")
        ->type_name("PORT")
        ->capture_default_str()
        ->needs(host);
    app.add_option("-l,--length", spec.seconds, "How long to measure")
        ->type_name("SECONDS")
        ->capture_default_str();
    app.add_option("--warmup", spec.warmup_seconds, "How long to run before that")
        ->type_name("SECONDS")
        ->capture_default_str();
    add(app, "-P,--parallel", "N", "Connections at once",
        [&](auto text) { spec.connections = parse_count(text); });
    add(app, "--calls", "KIND", "blocking (the default), asio, or spin for busy polling",
        [&](auto text) { spec.calls = parse_choice<Calls>(text); });
    add(app, "--receiver", "WHEN", "early (the default), or late to compute before each receive",
        [&](auto text) { spec.receiver = parse_choice<Receiver>(text); });
    add(app, "--late-by", "US",
        fmt::format("How long a late receiver computes ({})", spec.late_by_us),
        [&](auto text) { spec.late_by_us = parse_count(text); });
    add(app, "--interval", "US", "Sleep this long before each message",
        [&](auto text) { spec.interval_us = parse_count(text); });
    add(app, "-T,--cpus", "CLIENT[,SERVER]", "Pin the ends to these CPUs", [&](auto text) {
        const auto cpus = parse_one_or_two(text, parse_count, any_cpu);
        spec.client_cpu = cpus.front();
        spec.server_cpu = cpus.back();
    });
    app.add_flag("--nagle", spec.nagle, "Do not set TCP_NODELAY");
    app.add_flag("--verify", spec.verify, "Check every byte");
    app.add_flag("--json", options.json, "Print JSON");
}

Buffers parse_buffers(std::string_view text) {
    const auto sizes = parse_one_or_two(text, parse_size, std::size_t{0});
    return {sizes.front(), sizes.back()};
}

// netperf's form is SECONDS[,GUESS], and there a negative time asks for more exact intervals.
double parse_interim(std::string_view text) {
    const std::string time{text.substr(0, text.find(','))};
    char* end = nullptr;
    const double seconds = std::abs(std::strtod(time.c_str(), &end));
    if (*end == 0 && seconds > 0) return seconds;
    throw std::runtime_error{config::quoted(text) +
                             " is not a time in seconds. For TCP_NODELAY, -D goes after '--'"};
}

// Their letters' sides of "--" are in netperf_flags.cpp.
void add_netperf_options(CLI::App& app, RunOptions& options) {
    Spec& spec = options.spec;
    app.add_flag("-c,--local-cpu", spec.client_host_cpu, "Report this whole host's CPU use");
    app.add_flag("-C,--remote-cpu", spec.server_host_cpu, "Report that of the server's host");
    add(app, "-f,--units", "UNIT", "G, M, K or B for bytes, g, m, k or b for bits, x for messages",
        [&](auto text) { options.style.unit = parse_unit(text); });
    add(app, "-v,--verbosity", "LEVEL", "0 for one figure, 1 (the default), or 2 for more",
        [&](auto text) { options.style.verbosity = parse_count(text); });
    add(app, "-D,--interim", "SECONDS", "Also print the throughput this often",
        [&](auto text) { spec.interim_seconds = parse_interim(text); });
    add(app, "-s,--local-buffers", "SEND[,RECEIVE]", "After '--': the client's socket buffers",
        [&](auto text) { spec.client_buffers = parse_buffers(text); });
    add(app, "-S,--remote-buffers", "SEND[,RECEIVE]", "After '--': the server's",
        [&](auto text) { spec.server_buffers = parse_buffers(text); });
    add(app, "-b,--burst", "N", "After '--': keep this many more requests under way",
        [&](auto text) { spec.burst = parse_count(text); });
    add(app, "-o,--output", "LIST", "After '--': print these figures as CSV; '?' lists them",
        [&](auto text) { options.selectors = text; })
        ->excludes("--json");
}

void add_run_options(CLI::App& app, RunOptions& options) {
    Spec& spec = options.spec;
    add(app, "-t,--test", "TEST", "TCP_STREAM (the default), TCP_MAERTS, TCP_RR or TCP_CRR",
        [&](auto text) { spec.test = parse_choice<Test>(text); });
    add(app, "-m,--write-size", "SIZE", "A stream's writes (64K)",
        [&](auto text) { options.write_bytes = parse_size(text); });
    add(app, "-M,--read-size", "SIZE", "A stream's reads (as its writes)",
        [&](auto text) { options.read_bytes = parse_size(text); });
    add(app, "-r,--request-size", "SIZE[,SIZE]", "The request and the response (64)",
        [&](auto text) {
            options.request_response = parse_one_or_two(text, parse_size, default_request_bytes);
        });
    add(app, "--mode", "MODE",
        "tcp, bcopy, srcavail, sinkavail or auto; without it, as the environment says",
        [&](auto text) { spec.client_mode = parse_mode(text); });
    add(app, "--server-mode", "MODE", "Another mode for the server's end",
        [&](auto text) { options.server_mode = parse_mode(text); });
    add_shared_options(app, options);
    app.add_flag("--unix", spec.unix_sockets, "Use Unix sockets")->excludes("--host");
    add_netperf_options(app, options);
}

void add_compare_options(CLI::App& app, CompareOptions& options) {
    Sweep& sweep = options.sweep;
    options.spec.seconds = 0.25;
    options.spec.warmup_seconds = 0.05;
    add(app, "-t,--tests", "LIST", "The tests (TCP_RR,TCP_STREAM)",
        [&](auto text) { sweep.tests = without_repeats(parse_list(text, parse_choice<Test>)); });
    add(app, "--sizes", "LIST", "The message sizes (64,1K,4K,16K,64K,256K,1M,4M)", [&](auto text) {
        sweep.sizes = without_repeats(parse_list(text, parse_size));
        std::ranges::sort(sweep.sizes);
    });
    add(app, "--modes", "LIST", "The modes (tcp,bcopy,srcavail,sinkavail,auto)",
        [&](auto text) { sweep.modes = without_repeats(parse_list(text, parse_mode)); });
    add(app, "--rounds", "N", "Sweep this often, and keep the medians (1)", [&](auto text) {
        sweep.rounds = parse_count(text);
        if (sweep.rounds >= 1 && sweep.rounds <= max_rounds) return;
        throw std::runtime_error{fmt::format("must be from 1 to {}", max_rounds)};
    });
    app.add_option("--save", options.save_prefix, "Write PREFIX.json, PREFIX.csv and PREFIX.png")
        ->type_name("PREFIX");
    add_shared_options(app, options);
}

void run_one(const RunOptions& options) {
    Spec spec = options.spec;
    spec.server_mode = options.server_mode.value_or(spec.client_mode);
    const auto& sizes = options.request_response;
    if (spec.is_stream()) {
        if (!sizes.empty()) throw std::runtime_error{"-r is for TCP_RR and TCP_CRR; use -m"};
        spec.send_bytes = options.write_bytes.value_or(spec.send_bytes);
        spec.receive_bytes = options.read_bytes.value_or(spec.send_bytes);
    } else {
        if (options.write_bytes || options.read_bytes) {
            throw std::runtime_error{"-m and -M are for TCP_STREAM and TCP_MAERTS; use -r"};
        }
        spec.send_bytes = sizes.empty() ? default_request_bytes : sizes.front();
        spec.receive_bytes = sizes.empty() ? default_request_bytes : sizes.back();
    }
    if (options.selectors == "?") return fmt::print("{}\n", selector_names());
    Style style = options.style;
    if (options.selectors) style.selection = parse_selection(*options.selectors, spec);
    const Result result = measure(spec, options.server, [&](const Interim& interim) {
        std::FILE* file = options.json ? stderr : stdout;
        const Unit unit = style.unit.value_or(usual_unit(spec));
        fmt::print(file, "{}\n", interim_line(interim, spec, unit, !style.selection.empty()));
        std::fflush(file);
    });
    options.json ? fmt::print("{}", json_text(result)) : print(result, style);
}

void run_sweep(CompareOptions& options) {
    if (!options.save_prefix.empty()) require_writable(options.save_prefix);
    options.sweep.base = options.spec;
    const Comparison comparison = compare(options.sweep, options.server);
    options.json ? fmt::print("{}", json_text(comparison)) : print(comparison);
    std::fflush(stdout);
    if (!options.save_prefix.empty()) save(comparison, options.save_prefix);
}

void complain(std::string_view cause) {
    std::fputs(("sdpperf: " + tools::printable(cause) + '\n').c_str(), stderr);
}

int run_command(std::vector<std::string> arguments) {
    if (arguments == std::vector<std::string>{"worker"}) return work();

    CLI::App app{"Measures throughput and latency over ordinary sockets, with and without SDP.",
                 "sdpperf"};
    app.set_version_flag("--version", "sdpperf " SDP_VERSION);
    app.require_subcommand(0, 1);
    RunOptions run;
    add_run_options(app, run);

    CLI::App* server = app.add_subcommand("server", "Wait for clients");
    Server bind{.host = "127.0.0.1"};
    server->add_option("-B,--bind", bind.host, "Listen here; whoever can reach it may run tests")
        ->type_name("ADDRESS")
        ->capture_default_str();
    server->add_option("-p,--port", bind.port, "Listen on this port; 0 picks a free one")
        ->type_name("PORT")
        ->capture_default_str();

    CLI::App* sweep = app.add_subcommand("compare", "Compare TCP with each mode, size by size");
    CompareOptions comparison;
    add_compare_options(*sweep, comparison);

    std::vector<std::string> plain = arguments;
    std::erase(plain, "--");
    const std::string first = plain.empty() ? "" : plain.front();
    try {
        arguments = first == "server" || first == "compare" ? plain : from_netperf(arguments);
        std::ranges::reverse(arguments);
        app.parse(arguments);
        for (const CLI::App* command : app.get_subcommands()) {
            if (command->get_name() == first) continue;
            throw CLI::ValidationError{
                fmt::format("put the options after '{}'", command->get_name())};
        }
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const std::runtime_error& error) {
        complain(fmt::format("{} (see --help)", error.what()));
        return usage_status;
    }

    if (server->parsed()) serve(bind);
    sweep->parsed() ? run_sweep(comparison) : run_one(run);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
        throw std::runtime_error{"cannot write the results to standard output"};
    }
    return EXIT_SUCCESS;
}

}  // namespace
}  // namespace sdp::perf

int main(int argc, char** argv) {
    try {
        return sdp::perf::run_command({argv + 1, argv + argc});
    } catch (const std::exception& error) {
        sdp::perf::complain(error.what());
        return EXIT_FAILURE;
    }
}
