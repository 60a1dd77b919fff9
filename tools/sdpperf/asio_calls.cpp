// Conversations by Boost.Asio: non-blocking sockets, all on one thread around epoll.
#include <utility>  // Boost 1.74 uses std::exchange without it

#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <stdexcept>

#include "tools/sdpperf/conversation.h"

namespace sdp::perf {
namespace {

namespace asio = boost::asio;
using Protocol = asio::generic::stream_protocol;
using boost::system::error_code;

// The one operation that a connection has in flight.
struct Operation {
    std::coroutine_handle<> waiter;
    error_code error;
    std::size_t bytes = 0;
};

struct Handler {
    void operator()(const error_code& error, std::size_t bytes = 0) const {
        operation->error = error;
        operation->bytes = bytes;
        operation->waiter.resume();
    }
    Operation* operation;
};

// Asio never calls a handler from inside the call that starts the operation, so the waiter is
// always in place in time.
struct Pending : std::suspend_always {
    void await_suspend(std::coroutine_handle<> waiter) const { operation->waiter = waiter; }
    std::size_t await_resume() const {
        if (operation->error == asio::error::eof) throw std::runtime_error{closed_early};
        if (operation->error) throw boost::system::system_error{operation->error, call};
        return operation->bytes;
    }
    Operation* operation;
    const char* call;
};

struct PendingOpen : Pending {
    void await_resume() const {
        Pending::await_resume();
        lane->configure(socket->native_handle());
    }
    Lane* lane;
    Protocol::socket* socket;
};

struct PendingClose : Pending {
    void await_resume() const {
        if (operation->error == asio::error::eof) return;
        Pending::await_resume();
        throw std::runtime_error{too_many_bytes};
    }
};

// Asio's own conditions cut a transfer into calls of 64 KiB, which would hide the message's size.
std::size_t in_one_call(const error_code& error, std::size_t /*bytes_so_far*/) {
    return error ? 0 : max_message_bytes;
}

class AsioIo {
public:
    AsioIo(asio::io_context& context, Lane& lane)
        : lane_{lane}, acceptor_{context}, socket_{context}, timer_{context} {
        if (lane.role == Role::client) return;
        const Protocol protocol{Address::local_of(lane.listener.get()).family(), 0};
        acceptor_.assign(protocol, lane.listener.release());
    }

    int fd() { return socket_.native_handle(); }
    void close() { socket_.close(); }

    PendingOpen open() {
        if (lane_.role == Role::server) {
            acceptor_.async_accept(socket_, handler());
            return {pending("accept"), &lane_, &socket_};
        }
        const Address& server = lane_.server;
        socket_.open(Protocol{server.family(), 0});
        set_buffers(fd(), lane_.spec.client_buffers);
        socket_.async_connect(Protocol::endpoint{server.data(), server.size()}, handler());
        return {pending("connect"), &lane_, &socket_};
    }

    Pending send(Bytes bytes) {
        asio::async_write(socket_, buffer(bytes), in_one_call, handler());
        return pending("send");
    }

    Pending receive(Bytes bytes) {
        asio::async_read(socket_, buffer(bytes), in_one_call, handler());
        return pending("recv");
    }

    Pending receive_some(Bytes bytes) {
        socket_.async_read_some(buffer(bytes), handler());
        return pending("recv");
    }

    PendingClose await_close() { return {receive_some(surplus_)}; }

    Pending pause() {
        timer_.expires_after(std::chrono::microseconds{lane_.spec.interval_us});
        timer_.async_wait(handler());
        return pending("timer");
    }

private:
    static asio::mutable_buffer buffer(Bytes bytes) { return {bytes.data(), bytes.size()}; }
    Handler handler() { return {&operation_}; }
    Pending pending(const char* call) { return {{}, &operation_, call}; }

    Lane& lane_;
    asio::basic_socket_acceptor<Protocol> acceptor_;
    Protocol::socket socket_;
    asio::steady_timer timer_;
    Operation operation_;
    std::array<std::uint8_t, 1> surplus_{};
};

void run_event_loop(std::list<Lane>& lanes) {
    asio::io_context context{1};
    std::list<AsioIo> ios;
    for (Lane& lane : lanes) converse(ios.emplace_back(context, lane), lane);
    context.run();
}

}  // namespace

std::vector<std::thread> start_with_asio(std::list<Lane>& lanes) {
    std::vector<std::thread> threads;
    threads.emplace_back([&lanes] {
        try {
            run_event_loop(lanes);
        } catch (const std::exception& error) {
            lanes.front().schedule.fail(error.what());
        }
    });
    return threads;
}

}  // namespace sdp::perf
