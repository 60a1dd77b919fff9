// One thread does for a burst of quick calls. More are hired while those at work are stuck.
#include "fabric/verbs/crew.h"

#include <pthread.h>

#include <utility>

#include "os/nap.h"

namespace sdp::fabric::verbs {
namespace {

// Beyond the connects that may hang, so that some are always left to take connections down.
constexpr int most_threads = Crew::most_connects + 16;
constexpr std::size_t stack_bytes = 512 << 10;
constexpr Duration stuck = std::chrono::milliseconds{10};

bool start_thread(void* (*run)(void*), void* argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    pthread_t thread{};
    int error = pthread_create(&thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    // The program's thread-local variables are taken from the stack, and may not fit.
    if (error == EINVAL && (error = pthread_create(&thread, nullptr, run, argument)) == 0)
        pthread_detach(thread);
    return error == 0;
}

}  // namespace

void Crew::post(Job job) {
    const std::lock_guard hold{lock_};
    jobs_.push_back(std::move(job));
}

Instant Crew::hire(Instant now) {
    const std::lock_guard hold{lock_};
    if (jobs_.empty()) return never;
    if (dismissals_ > 0) return now + stuck;
    if (threads_ > 0 && now < last_start_ + stuck) return last_start_ + stuck;
    if (threads_ == most_threads || !start_thread(run, this)) return now + 10 * stuck;
    ++threads_;
    last_start_ = now;
    return now + stuck;
}

bool Crew::idle() {
    const std::lock_guard hold{lock_};
    return threads_ == 0;
}

void Crew::dismiss() {
    std::unique_lock hold{lock_};
    ++dismissals_;
    const Instant until = os::now() + std::chrono::seconds{1};
    // The kernel counts a thread for a moment longer than we do.
    for (bool any = os::now() < last_end_ + stuck; (any || threads_ > 0) && os::now() < until;) {
        any = threads_ > 0;
        const os::Unlocked unlocked{lock_};
        os::nap(std::chrono::milliseconds{1});
    }
    --dismissals_;
}

void Crew::work_here() {
    for (std::unique_lock hold{lock_}; !jobs_.empty();) {
        Job job = std::move(jobs_.front());
        jobs_.pop_front();
        const os::Unlocked unlocked{lock_};
        std::exchange(job, nullptr)();
    }
}

Crew::Job Crew::next() {
    const std::lock_guard hold{lock_};
    if (jobs_.empty() || dismissals_ > 0) {
        last_end_ = os::now();
        --threads_;
        return nullptr;
    }
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    last_start_ = os::now();
    return job;
}

void* Crew::run(void* self) {
    if (on_thread_start != nullptr) on_thread_start();
    while (const Job job = static_cast<Crew*>(self)->next()) job();
    return nullptr;
}

}  // namespace sdp::fabric::verbs
