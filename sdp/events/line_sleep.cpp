// Borrowing a line, and passing on what it brings.
#include "sdp/events/line_sleep.h"

#include "fabric/verbs/event_line.h"
#include "os/limits.h"
#include "os/side_stack.h"
#include "sdp/runtime/process_state.h"
#include "sdp/runtime/runtime.h"
#include "sdp/runtime/thread_state.h"

namespace sdp {

bool BorrowedLine::is_available(const fabric::verbs::EventLine* line) {
    // A handler has no stack for the runtime's work, and the child of a vfork not its descriptors.
    return line != nullptr && !line->is_borrowed() && !in_signal_handler() &&
           !process::in_vfork_child() && !os::exceeds_descriptor_limit(2);
}

void BorrowedLine::borrow(fabric::verbs::EventLine& line) {
    if (is_available(&line) && line.borrow()) line_ = &line;
}

void BorrowedLine::give_back() { std::exchange(line_, nullptr)->give_back(); }

pollfd BorrowedLine::entry() const {
    return {.fd = line_ != nullptr ? line_->fd() : -1, .events = POLLIN, .revents = 0};
}

void BorrowedLine::hear(std::uint64_t own_bell) {
    os::on_side_stack([this, own_bell] {
        std::array<std::uint32_t, 64> room{};
        const std::span<std::uint32_t> cookies = line_->take(room);
        give_back();
        this_thread.hushed_bell = own_bell;
        for (const std::uint32_t cookie : cookies) runtime::client.on_ring(cookie);
        this_thread.hushed_bell = 0;
    });
}

}  // namespace sdp
