// An epoll set whose events carry their descriptor, for scenarios about readiness.
#pragma once

#include "test/socket/harness.h"

struct Epoll {
    int fd = ::epoll_create1(EPOLL_CLOEXEC);

    int control(int operation, int target, unsigned events) const {
        epoll_event event{events, {}};
        event.data.fd = target;
        return ::epoll_ctl(fd, operation, target, &event);
    }
    void add(int target, unsigned events) const {
        CHECK(control(EPOLL_CTL_ADD, target, events) == 0);
    }
    void change(int target, unsigned events) const {
        CHECK(control(EPOLL_CTL_MOD, target, events) == 0);
    }
    void remove(int target) const { CHECK(control(EPOLL_CTL_DEL, target, 0) == 0); }

    // Waits for an event, which must be the only one and must be about `target`.
    unsigned next(int target) const {
        epoll_event events[4];
        const int count = ::epoll_wait(fd, events, 4, patience_ms);
        if (count != 1) fail("%d events, where one was due", count);
        CHECK(events[0].data.fd == target);
        return events[0].events;
    }
    // Takes the events that are ready now, and counts them.
    int count() const {
        epoll_event events[16];
        return ::epoll_wait(fd, events, 16, 0);
    }
};
