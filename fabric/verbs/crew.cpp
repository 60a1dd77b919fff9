// One thread does for a burst of quick calls. More are hired while those at work are stuck.
#include "fabric/verbs/crew.h"

#include <pthread.h>

namespace sdp::fabric::verbs {
namespace {

// Each silent host can hold up to eight of them for minutes, on siw.
constexpr int most_threads = 64;
constexpr Duration stuck = std::chrono::milliseconds{10};

}  // namespace

void Crew::post(Job job) {
    const std::lock_guard hold{lock_};
    jobs_.push_back(std::move(job));
}

Instant Crew::hire(Instant now) {
    const std::lock_guard hold{lock_};
    if (jobs_.empty()) return never;
    if (threads_ > 0 && now < last_start_ + stuck) return last_start_ + stuck;
    pthread_t thread{};
    if (threads_ == most_threads || pthread_create(&thread, nullptr, run, this) != 0)
        return now + 10 * stuck;
    pthread_detach(thread);
    ++threads_;
    last_start_ = now;
    return now + stuck;
}

bool Crew::idle() {
    const std::lock_guard hold{lock_};
    return threads_ == 0;
}

Crew::Job Crew::next() {
    const std::lock_guard hold{lock_};
    if (jobs_.empty()) {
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
