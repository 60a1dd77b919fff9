// A global that is ready before constructors run, and is never destroyed.
#pragma once

namespace sdp::os {

// Other threads and exit handlers go on calling the library while the process ends.
template <class T>
class Forever {
public:
    constexpr Forever() : value_{} {}
    Forever(const Forever&) = delete;
    Forever& operator=(const Forever&) = delete;
    // A defaulted destructor would be deleted, because of the union.
    constexpr ~Forever() {}  // NOLINT(modernize-use-equals-default)

    T& operator*() noexcept { return value_; }
    T* operator->() noexcept { return &value_; }

private:
    union {
        T value_;
    };
};

}  // namespace sdp::os
