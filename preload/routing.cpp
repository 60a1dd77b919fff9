// Finding the hooks and glibc's definitions, and choosing each symbol's route.
#include "preload/routing.h"

#include "os/syscall.h"
#include "preload/planting.h"
#include "preload/tracking.h"
#include "sdp/polling/epoll_set.h"
#include "sdp/socket/process.h"

namespace sdp::preload {
namespace {

enum class Planting : std::uint8_t { untried, done, refused };

constinit std::atomic<bool> routed{false};
constinit std::atomic<Planting> planting{Planting::untried};
constinit std::array<elf::Object, glibc_sonames.size()> glibc{};

// A lock for work that begins before any fork handler can be registered. It names its holder's
// process, so that a forked child can take it from a thread that the child does not have. The work
// is then done again from the start, which is harmless.
class Exclusive {
public:
    Exclusive() {
        const std::uint64_t all = ~std::uint64_t{0};
        masked_ = os::sys(SYS_rt_sigprocmask, SIG_BLOCK, &all, &mask_, sizeof mask_) == 0;
        const long self = os::sys(SYS_getpid);
        for (;; os::sys(SYS_nanosleep, &pause)) {
            long seen = holder.load();
            // A vfork child shares the holder's memory, and sees it finish.
            const bool free = seen == 0 || (seen != self && !process::in_vfork_child());
            if (free && holder.compare_exchange_strong(seen, self)) return;
        }
    }
    Exclusive(const Exclusive&) = delete;
    Exclusive& operator=(const Exclusive&) = delete;
    ~Exclusive() noexcept(false) {
        holder.store(0);
        if (masked_) os::sys(SYS_rt_sigprocmask, SIG_SETMASK, &mask_, nullptr, sizeof mask_);
    }

private:
    // Sleeping, unlike yielding, lets a holder of lower priority run.
    static constexpr timespec pause{.tv_sec = 0, .tv_nsec = 20'000};
    static inline constinit std::atomic<long> holder{0};

    std::uint64_t mask_ = 0;
    bool masked_ = false;
};

// Which part of glibc it is, or null.
elf::Object* place_in_glibc(const elf::Object& object) {
    for (std::size_t part = 0; part < glibc.size(); ++part) {
        if (elf::same_text(object.soname(), glibc_sonames[part])) return &glibc[part];
    }
    return nullptr;
}

// It lives on the stack, whose pages a starting program has paid for already.
class Definitions {
public:
    Definitions() {
        for (std::size_t index = 0; index < symbol::count; ++index)
            originals[index] = hooks[index] = nullptr;
        search_objects();
    }
    // A definition of a name that glibc lacks is no hook: it is the real thing, as liburing's are.
    [[nodiscard]] bool is_hooked(std::size_t index) const {
        return hooks[index] != nullptr && originals[index] != nullptr;
    }

    BySymbol<void*> originals;  // glibc's
    BySymbol<void*> hooks;      // the first between us and glibc

private:
    // The objects that were loaded at the start are listed in the order in which the loader
    // searches them, and never leave the list.
    void search_objects() {
        bool behind_us = false;
        bool behind_libc = false;
        for (const link_map* map = _r_debug.r_map; map != nullptr; map = map->l_next) {
            const elf::Object object{*map};
            if (elf::Object* part = place_in_glibc(object)) {
                *part = object;
                behind_libc = behind_libc || part == glibc.data();
                search(object, originals);
            } else if (behind_us) {
                search(object, hooks);
            }
            behind_us = behind_us || map->l_ld == _DYNAMIC;
            // A libc that has dlsym is all of glibc.
            if (behind_libc && originals[symbol::dlsym] != nullptr) return;
        }
    }

    void search(const elf::Object& object, BySymbol<void*>& found) const {
        for (std::size_t index = 0; index < symbol::count; ++index) {
            if (originals[index] != nullptr || found[index] != nullptr) continue;
            found[index] = object.function(symbol_names[index]);
            // This process was forked while its parent was planting.
            if (found[index] == inner_functions[index]) found[index] = next_functions[index];
        }
    }
};

void plant() {
    if (planting == Planting::untried)
        planting = plant_in(glibc) ? Planting::done : Planting::refused;
}

constinit std::atomic<int (*)(clockid_t, timespec*)> glibcs_clock{nullptr};

// Before 2.31, glibc's clock crashes until glibc has started, which is also when it sets environ.
int read_early_clock(clockid_t clock, timespec* time) {
    if (environ != nullptr) os::read_clock = glibcs_clock.load();
    return static_cast<int>(os::sys(SYS_clock_gettime, clock, time));
}

void set_routes() {
    const Definitions found;
    if (void* clock = glibc[0].function(elf::Name{"clock_gettime"})) {
        glibcs_clock = reinterpret_cast<decltype(&clock_gettime)>(clock);
        os::read_clock = environ != nullptr ? glibcs_clock.load() : read_early_clock;
    }
    bool any_hook = false;
    for (std::size_t index = 0; index < symbol::count; ++index) {
        void* original = found.originals[index];
        next_functions[index].store(original != nullptr ? original : found.hooks[index],
                                    std::memory_order_relaxed);
        any_hook = any_hook || found.is_hooked(index);
    }
    if (any_hook) plant();
    // Unless planting has worked, a hook chains straight to glibc, so we can only go above it.
    const bool below_hooks = planting == Planting::done;
    for (std::size_t index = 0; index < symbol::count; ++index) {
        if (found.is_hooked(index) && !below_hooks) next_functions[index] = found.hooks[index];
    }
    // These come last, since another thread follows a route as soon as it is set.
    for (std::size_t index = 0; index < symbol::count; ++index) {
        const bool to_hook = found.is_hooked(index) && below_hooks;
        routes[index].store(to_hook ? found.hooks[index] : inner_functions[index],
                            std::memory_order_release);
    }
}

}  // namespace

void route_all() {
    if (routed) return;
    {
        const Exclusive exclusive;
        if (!routed) set_routes();
        routed = true;
    }
    if (planting == Planting::refused) before_bypass(Reason::bypassed);
}

void before_look_up_in_glibc() {
    // Under a filter all is on TCP already, and mprotect may kill.
    if (planting == Planting::done || process::filtered()) return;
    {
        const Exclusive exclusive;
        plant();
    }
    if (planting == Planting::refused) before_bypass(Reason::bypassed);
}

void before_bypass(Grounds grounds) {
    if (!may_edit_table()) return;
    const Guard guard;
    process::pin_all_for_good(grounds);
    EpollSet::withdraw_all_bells();
}

}  // namespace sdp::preload
