// The family word's protocol.
#include "sdp/family.h"

#include <new>

#include "os/bell.h"
#include "os/lock.h"
#include "os/mapping.h"
#include "sdp/limits.h"
#include "sdp/service.h"

namespace sdp {
namespace {

constexpr std::uint32_t engaged = 1;  // the user has a channel, so others must ask it first
constexpr std::uint32_t asked = 2;
constexpr unsigned pid_shift = 2;

constinit int cached_pid = 0;

std::uint32_t own_state() { return static_cast<std::uint32_t>(own_pid()) << pid_shift; }

}  // namespace

int own_pid() { return cached_pid; }
void note_own_pid() { cached_pid = static_cast<int>(os::sys(SYS_getpid)); }

class Family::Page {
public:
    explicit Page(std::size_t sockets)
        : memory_{sockets * sizeof(Word), MAP_SHARED | MAP_ANONYMOUS} {}
    [[nodiscard]] bool mapped() const { return static_cast<bool>(memory_); }
    Word* take() { return reinterpret_cast<Word*>(memory_.data()) + used_++; }

private:
    os::Mapping memory_;
    std::size_t used_ = 0;
};

std::shared_ptr<Family::Page> Family::make_page(std::size_t sockets) noexcept try {
    auto page = std::make_shared<Page>(sockets);
    return page->mapped() ? page : nullptr;
} catch (const std::bad_alloc&) {
    return nullptr;
}

void Family::found(const std::shared_ptr<Page>& page, Reason pinned, bool is_engaged,
                   int watchers) {
    page_ = page;
    word_ = page->take();
    word_->state = own_state() | (is_engaged ? engaged : 0);
    word_->watchers = watchers;
    word_->bell = service::bell();
    word_->pinned = pinned;
    was_user_ = true;
}

bool Family::is_user() const {
    return word_->state.load() >> pid_shift == own_state() >> pid_shift;
}

Reason Family::pinned() const { return word_->pinned.load(); }

void Family::pin(Reason reason) {
    Reason none = Reason::none;
    word_->pinned.compare_exchange_strong(none, reason);
}

bool Family::wanted() const { return (word_->state.load() & asked) != 0; }

void Family::add_watchers(int count) { word_->watchers.fetch_add(count); }

bool Family::await_hand_back(std::uint32_t state, Instant until) {
    constexpr Duration ask_again = std::chrono::milliseconds{100};
    if (!word_->state.compare_exchange_strong(state, state | asked)) return true;
    os::Bell::prepare_to_ring();
    if (!os::Bell::ring(word_->bell.load(), cookie_) || os::now() >= until) {
        // It may have finished just before it went.
        return word_->state.load() != (state | asked);
    }
    os::futex_wait(word_->state, state | asked, os::now() + ask_again);
    return true;
}

bool Family::take_over() {
    if (was_user_) pin(Reason::forked);
    was_user_ = true;
    const Instant until = os::now() + take_over_deadline;
    for (;;) {
        std::uint32_t state = word_->state.load();
        if (state >> pid_shift == own_state() >> pid_shift) return true;
        if ((state & engaged) == 0) {
            if (word_->state.compare_exchange_strong(state, own_state())) return true;
        } else if (!await_hand_back(state, until)) {
            pin(Reason::forked);
            word_->state.store(own_state());
            return false;
        }
    }
}

bool Family::engage(int own_watchers) {
    std::uint32_t state = own_state();
    if (word_->state.load() != state) return false;
    word_->bell.store(service::bell());
    if (!word_->state.compare_exchange_strong(state, state | engaged)) return false;
    // Others count themselves or pin first, and then look at the state; so one of us sees the
    // other.
    if (word_->watchers.load() == own_watchers && pinned() == Reason::none) return true;
    disengage();
    return false;
}

void Family::disengage() {
    if (!is_user()) return;
    if ((word_->state.fetch_and(~(engaged | asked)) & asked) != 0) os::futex_wake_all(word_->state);
}

}  // namespace sdp
