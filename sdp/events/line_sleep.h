// Lets an RDMA device wake a sleeper itself, where the service thread would have to pass it on.
#pragma once

#include <poll.h>

#include <cstdint>

namespace sdp {

namespace fabric::verbs {
class EventLine;
}

// For the length of one sleep. It is empty if `line` is null, or another sleeper has it; that one
// or the service thread then rings our bell.
class BorrowedLine {
public:
    explicit BorrowedLine(fabric::verbs::EventLine* line) {
        if (line != nullptr) borrow(*line);
    }
    BorrowedLine(const BorrowedLine&) = delete;
    BorrowedLine& operator=(const BorrowedLine&) = delete;
    ~BorrowedLine() {
        if (line_ != nullptr) give_back();
    }

    // Whether a sleeper who asked now would get it.
    static bool is_available(const fabric::verbs::EventLine* line);

    explicit operator bool() const { return line_ != nullptr; }
    // What to poll. Its descriptor is negative if there is no line.
    [[nodiscard]] pollfd entry() const;
    // After that has reported, with no lock held: does the runtime's work for the events. The
    // caller looks at everything anyway, so `own_bell` is not rung.
    void hear(std::uint64_t own_bell);

private:
    void borrow(fabric::verbs::EventLine& line);
    void give_back();

    fabric::verbs::EventLine* line_ = nullptr;
};

}  // namespace sdp
