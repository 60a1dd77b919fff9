// Epoll sets that are shared, nested, copied, and changed during a wait.
#include "test/socket/epoll.h"
#include "test/socket/scenario.h"

PAIR_SCENARIO(epoll_errors) {
    const Epoll set;
    SHOW(set.control(EPOLL_CTL_MOD, b.fd, EPOLLIN));
    SHOW(set.control(EPOLL_CTL_DEL, b.fd, 0));
    SHOW(set.control(EPOLL_CTL_ADD, b.fd, EPOLLOUT));
    SHOW(set.control(EPOLL_CTL_ADD, b.fd, EPOLLIN));
    SHOW(set.control(99, b.fd, EPOLLIN));
    SHOW(epoll_ctl(set.fd, EPOLL_CTL_MOD, b.fd, nullptr));
    SHOW(Epoll{a.fd}.control(EPOLL_CTL_ADD, b.fd, EPOLLIN));
    epoll_event event{};
    SHOW(epoll_wait(set.fd, &event, 0, 0));
    SHOW(epoll_wait(a.fd, &event, 1, 0));
    show_events("unchanged", set.next(b.fd));
    SHOW(epoll_ctl(set.fd, EPOLL_CTL_DEL, b.fd, nullptr));
    SHOW(set.count());
}

PAIR_SCENARIO(one_socket_in_several_sets) {
    const Epoll level;
    const Epoll edge;
    const Epoll closed;
    level.add(b.fd, EPOLLIN);
    edge.add(b.fd, EPOLLIN | EPOLLET);
    closed.add(b.fd, EPOLLIN);
    for (int round = 0; round < 2; ++round) {
        {
            const Thread first{[&] { show_events("woken", level.next(b.fd)); }};
            const Thread second{[&] { show_events("woken", edge.next(b.fd)); }};
            first.await_blocked();
            second.await_blocked();
            a.put(1);
        }
        SHOW(level.count());
        SHOW(edge.count());
        b.take(1);
        SHOW(close(closed.fd));
    }
}

PAIR_SCENARIO(two_threads_wait_on_one_set) {
    const Epoll set;
    set.add(b.fd, EPOLLIN);
    const Thread first{[&] { show_events("woken", set.next(b.fd)); }};
    const Thread second{[&] { show_events("woken", set.next(b.fd)); }};
    first.await_blocked();
    second.await_blocked();
    a.put(1);
}

PAIR_SCENARIO(nested_sets) {
    const Epoll inner;
    const Epoll outer;
    outer.add(inner.fd, EPOLLIN);
    inner.add(b.fd, EPOLLIN);
    for (int round = 0; round < 3; ++round) {
        SHOW(outer.count());
        {
            const Thread waiter{[&] { show_events("outer", outer.next(inner.fd)); }};
            waiter.await_blocked();
            a.put(1);
        }
        show_events("inner", inner.next(b.fd));
        show_events("outer, still unread", outer.next(inner.fd));
        b.take(1);
        SHOW(inner.count());
    }
}

PAIR_SCENARIO(poll_on_a_set) {
    const Epoll set;
    set.add(b.fd, EPOLLIN);
    for (int round = 0; round < 3; ++round) {
        show_events("idle", ready_now(set.fd));
        {
            const Thread waiter{[&] { show_events("set", await(set.fd, POLLIN)); }};
            waiter.await_blocked();
            a.put(1);
        }
        show_events("socket", set.next(b.fd));
        show_events("still unread", ready_now(set.fd));
        b.take(1);
        SHOW(set.count());
    }
}

PAIR_SCENARIO(duplicated_set) {
    const Epoll set;
    const Epoll copy{dup(set.fd)};
    set.add(b.fd, EPOLLIN);
    a.put(1);
    show_events("copy", copy.next(b.fd));
    SHOW(close(set.fd));
    copy.change(b.fd, EPOLLOUT);
    show_events("copy alone", copy.next(b.fd));
    const Epoll fresh;
    SHOW(fresh.fd == set.fd);
    SHOW(fresh.count());
}

// A registration belongs to the socket, and outlives the number that it was made under.
SCENARIO(duplicated_socket_in_a_set) {
    const auto [a, b] = warm_pair();
    const Epoll set;
    const int copy = dup(b.fd);
    set.add(b.fd, EPOLLIN);
    set.add(copy, EPOLLIN);
    a.put(1);
    await_bytes(copy, 1);
    SHOW(set.count());
    set.remove(copy);
    expect_on_sdp(a);
    SHOW(close(b.fd));
    show_events("under the closed number", set.next(b.fd));
    expect_on_tcp(b.through(copy), sdp::Reason::unsupported_call);
    b.through(copy).take(1);
    a.put(1);
    show_events("and again", set.next(b.fd));
    SHOW(close(copy));
    SHOW(set.count());
}

PAIR_SCENARIO(set_changed_during_a_wait) {
    const Epoll set;
    a.put(1);
    const auto during_a_wait = [&](const char* what, auto change) {
        const Thread waiter{[&] { show_events(what, set.next(b.fd)); }};
        waiter.await_blocked();
        change();
    };
    during_a_wait("added", [&] { set.add(b.fd, EPOLLIN | EPOLLONESHOT); });
    during_a_wait("armed again", [&] { set.change(b.fd, EPOLLIN); });
    b.take(1);
    during_a_wait("changed", [&] { set.change(b.fd, EPOLLOUT); });
    set.change(b.fd, EPOLLIN);
    set.add(a.fd, EPOLLIN);
    during_a_wait("the other removed", [&] {
        set.remove(a.fd);
        b.put(1);
        a.put(1);
    });
}

SCENARIO(offload_during_a_wait) {
    const Pair pair = cold_pair();
    const Epoll set;
    set.add(pair.b.fd, 0);
    {
        const Thread waiter{[&] { show_events("woken", set.next(pair.b.fd)); }};
        waiter.await_blocked();
        warm(pair);
        set.change(pair.b.fd, EPOLLIN);
        pair.a.put(1);
    }
    settle(pair);
    expect_on_sdp(pair.b);
}

SCENARIO(hand_back_during_a_wait) {
    const Pair pair = warm_pair();
    settle(pair);
    expect_on_sdp(pair.b);
    const Epoll set;
    set.add(pair.b.fd, EPOLLIN);
    {
        const Thread by_epoll{[&] { show_events("woken", set.next(pair.b.fd)); }};
        const Thread by_poll{[&] { show_events("woken", await(pair.b.fd, POLLIN)); }};
        by_epoll.await_blocked();
        by_poll.await_blocked();
        CHECK(fdopen(pair.a.fd, "w") != nullptr);
        pair.a.put(1);
    }
    settle(pair);
    expect_on_tcp(pair.a, sdp::Reason::stdio);
    expect_on_tcp(pair.b, sdp::Reason::peer_left);
}

SCENARIO(child_uses_an_inherited_set) {
    const Pair pair = warm_pair();
    const Epoll set;
    set.add(pair.b.fd, EPOLLIN);
    load(pair, 1000);
    expect_on_sdp(pair.b);
    SHOW(reap(in_child([&] {
        show_events("child", set.next(pair.b.fd));
        pair.b.take(500);
    })));
    show_events("parent", set.next(pair.b.fd));
    settle(pair);
    expect_on_tcp(pair.b, sdp::Reason::forked);
}

// The kernel keeps the set for as long as a thread waits in it.
SCENARIO(set_closed_during_a_wait) {
    for (const bool offloaded : {false, true}) {
        const Pair pair = offloaded ? warm_pair() : cold_pair();
        const Epoll set;
        set.add(pair.b.fd, EPOLLIN);
        Thread waiter{[&] { show_events("the closed set", set.next(pair.b.fd)); }};
        waiter.await_blocked();
        SHOW(close(set.fd));
        const Epoll successor;
        CHECK(successor.fd == set.fd);
        // Only towards `a`, so that the wait goes on.
        for (int i = 0; i < 40; ++i) {
            pair.b.put(1);
            pair.a.take(1);
        }
        CHECK(!under_library() || is_offloaded(pair.b.fd));
        pair.a.put(1);
        waiter.join();
        SHOW(successor.count());
    }
}

// With several sets asleep, the peer's ring comes by way of another thread.
PAIR_SCENARIO(every_set_reports_what_a_peek_has_seen) {
    const Epoll sets[3];
    for (const Epoll& set : sets) set.add(b.fd, EPOLLIN);
    for (int round = 0; round < 50; ++round) {
        epoll_event event{};
        for (const Epoll& set : sets) CHECK(epoll_wait(set.fd, &event, 1, 1) == 0);
        CHECK(event.events == 0);
        a.put(1);
        CHECK(b.recv(1, MSG_PEEK) == 1);
        for (const Epoll& set : sets) CHECK(set.count() == 1);
        b.take(1);
    }
}

SCENARIO(set_nested_between_two_offloads) {
    const Pair pair = warm_pair();
    const Epoll inner;
    inner.add(pair.b.fd, EPOLLIN);
    SHOW(inner.count());
    SHOW(execl("/nonexistent", "nonexistent", nullptr));
    const Epoll outer;
    outer.add(inner.fd, EPOLLIN);
    warm(pair);
    pair.a.put(1);
    show_events("outer", outer.next(inner.fd));
    show_events("inner", inner.next(pair.b.fd));
    pair.b.take(1);
    expect_on_sdp(pair.b);
}
