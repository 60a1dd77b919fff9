// Only the server can know that its client is elsewhere, so it listens, and the client dials now
// and then. The client introduces itself; the server answers in kind, and adds a segment.
//
// Nearby, that is in one namespace, anybody may take a name, so each end checks who holds the other
// socket. In the directory each shows only that it may write there.
#include "sdp/meeting/indirect_meeting.h"

#include <poll.h>

#include <new>

#include "sdp/meeting/introduction.h"
#include "sdp/meeting/local_peers.h"
#include "sdp/meeting/meeting_dir.h"
#include "sdp/meeting/suspect_sockets.h"
#include "sdp/runtime/runtime.h"

namespace sdp::indirect_meeting {
namespace {

using os::sys;
using Kind = Meeting::Outcome::Kind;

enum class Venue : std::uint8_t { nearby, directory };

os::AbstractName nearby_name(const tcp::Address& client, const tcp::Address& dialled) {
    os::AbstractName name{"libsdp/dialled/1"};
    for (const tcp::Address* end : {&client, &dialled}) {
        name.append("/");
        name.append_hex(end->host);
        name.append_hex(end->port);
    }
    return name;
}

long new_line() { return sys(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

ucred process_behind(int line) {
    return tcp::option<ucred>(line, SOL_SOCKET, SO_PEERCRED, {0, ~0U, ~0U});
}

bool holds_other_end(int line, const tcp::FourTuple& ends, const OtherEndProbe& probe) {
    const uid_t user = process_behind(line).uid;
    return probe.look_up(ends).is_held_by(user) && !may_be_unmapped(user);
}

tcp::FourTuple mirror_of(const Introduction::Words& words) {
    return {.local = words.remote, .remote = words.local, .scope = words.device};
}

// What the two roles share: a line to a candidate, and the way from there to a path.
class Party : public Meeting {
public:
    ~Party() override { hang_up(); }

    Outcome step(MeetingHost& host, bool /*idle*/, bool last_chance) final {
        Outcome outcome = look_for_other_end(host);
        if (outcome.kind == Kind::pending && last_chance) return {Kind::failed, silence_};
        return outcome;
    }
    [[nodiscard]] bool was_answered() const final { return answered_; }

protected:
    Party(const tcp::FourTuple& ends, Venue venue, Reason silence)
        : ends_{ends}, venue_{venue}, silence_{silence} {}

    virtual Outcome look_for_other_end(MeetingHost& host) = 0;

    [[nodiscard]] bool lends() const { return venue_ == Venue::directory; }
    void hang_up(bool segment_taken = false) {
        if (line_) Introduction::hang_up(line_.get(), lends(), segment_taken);
        line_.close();
    }

    Reason commit(MeetingHost& host) {
        answered_ = true;
        return host.commit();
    }

    // `candidate` mirrors the other socket.
    Outcome open_path(MeetingHost& host, const Introduction& theirs,
                      const tcp::FourTuple& candidate, int segment) {
        const ucred process = process_behind(line_.get());
        Reason why = Reason::no_resources;
        auto peer = local_peers::find_introduced({.process = process,
                                                  .line = line_.get(),
                                                  .service_bell = theirs.words.service_bell,
                                                  .ringer = lends() ? theirs.ringer : -1},
                                                 host.settings().allow_ptrace, why);
        if (!peer) return {why == Reason::confined ? Kind::hopeless : Kind::failed, why};
        std::unique_ptr<Candidate> other{new (std::nothrow) Candidate{candidate}};
        if (!other || (lends() && !other->probe.duplicate(theirs.probe)))
            return {Kind::failed, Reason::no_resources};
        if (lends()) other->share = std::move(share_);
        SegmentHold held =
            hold_new_segment(segment, host.accepted() ? 0 : 1, std::move(peer), process.uid);
        if (held) held->may_be_kept = false;
        auto path = held ? open_shm_path(std::move(held), host, ends_) : nullptr;
        if (!path) return {Kind::failed, Reason::no_resources};
        path->indirect = true;
        path->candidate = std::move(other);
        path->trusted = path->trusted || lends();
        return {Kind::met, Reason::meeting, std::move(path)};
    }

    const tcp::FourTuple ends_;
    Venue venue_;
    Reason silence_;
    runtime::Budget::Share share_;
    os::OwnFd line_;
    bool answered_ = false;
};

class WaitingServer final : public Party {
public:
    WaitingServer(const tcp::FourTuple& ends, const tcp::FourTuple& as_dialled)
        : Party{ends, Venue::nearby, Reason::no_peer}, as_dialled_{as_dialled} {}
    WaitingServer(const tcp::FourTuple& ends, std::uint32_t stamp)
        : Party{ends, Venue::directory, Reason::no_peer}, stamp_{stamp} {}
    ~WaitingServer() override {
        if (!listener_) return;
        sys(SYS_shutdown, listener_.get(), SHUT_RDWR);
        for (long caller = 0; (caller = accept()) >= 0; sys(SYS_close, caller))
            Introduction::hang_up(static_cast<int>(caller), lends());
    }

    [[nodiscard]] Reason silence() const override { return obstacle_; }

private:
    static constexpr int most_callers = 8;

    [[nodiscard]] long accept() const {
        return sys(SYS_accept4, listener_.get(), nullptr, nullptr, SOCK_CLOEXEC);
    }

    Outcome look_for_other_end(MeetingHost& host) override {
        if (!listener_) return listen(host);
        if (!line_) {
            // Cheaper than an accept that fails, which first allocates a socket.
            if (tcp::poll(listener_.get(), POLLIN) == 0) return {};
            if (!line_.adopt(accept())) return {Kind::failed, Reason::no_resources};
            if (!lends() && !holds_other_end(line_.get(), as_dialled_, OtherEndProbe{}))
                return turn_away(Reason::peer_identity);
        }
        Introduction theirs;
        const long length = theirs.peek(line_.get());
        if (length == -EAGAIN) return {};
        if (length <= 0 || !theirs.is_harmless()) return turn_away(silence_);
        if (length != sizeof theirs.words || theirs.words.version != segment_version) {
            static_cast<void>(Introduction{}.send(line_.get()));
            return turn_away(Reason::version);
        }
        if (!lends()) return answer(host, theirs, as_dialled_);
        if (theirs.ringer < 0 || theirs.probe < 0) return turn_away(Reason::no_resources);
        if (!meeting_dir::Folder{}.has(meeting_dir::ticket_name(theirs.ringer)))
            return turn_away(silence_);
        // Another connection's client may share our name.
        const StampRange range{.first = theirs.words.first_stamp, .span = theirs.words.stamp_span};
        if (!range.holds(stamp_)) return turn_away(silence_);
        return answer(host, theirs, mirror_of(theirs.words));
    }

    Outcome listen(const MeetingHost& host) {
        runtime::Budget::Share share = the_runtime->budgets.take_meeting();
        if (suspect_sockets::full() || !share || os::now() < next_try_) return {};
        if (!listener_.adopt(new_line())) return {Kind::failed, Reason::no_resources};
        if (os::network_of(listener_.get()) != os::network_of(host.fd()))
            return {Kind::hopeless, Reason::confined};
        const Reason why = take_name();
        if (why == Reason::none && sys(SYS_listen, listener_.get(), most_callers) == 0) {
            share_ = std::move(share);
            return {};
        }
        entry_.remove();
        listener_.close();
        next_try_ = os::now() + std::chrono::milliseconds{1};
        if (why == Reason::meeting || why == Reason::none) return {};
        if (why != Reason::no_resources) obstacle_ = why;
        return {Kind::failed, why};
    }

    Reason take_name() {
        if (lends())
            return entry_.make(listener_.get(), meeting_dir::server_name(ends_.remote, stamp_));
        const os::AbstractName name = nearby_name(as_dialled_.remote, as_dialled_.local);
        const long result = sys(SYS_bind, listener_.get(), name.address(), name.size());
        return result == 0 ? Reason::none : Reason::meeting;
    }

    // The true client may still come.
    Outcome turn_away(Reason reason) {
        silence_ = reason;
        hang_up();
        if (suspect_sockets::full()) return {Kind::failed, Reason::peer_identity};
        return {};
    }

    Outcome answer(MeetingHost& host, const Introduction& theirs, const tcp::FourTuple& candidate) {
        if (const Reason why = commit(host); why != Reason::none) return {Kind::failed, why};
        if (!lends()) vouch_for_own_user(host.fd());
        Introduction ours{host.fd(), ends_};
        if (!ours.add_new_segment() || (lends() && !ours.lend(host.fd())))
            return {Kind::failed, Reason::no_resources};
        Outcome outcome = open_path(host, theirs, candidate, ours.segment);
        if (outcome.path && !ours.send(line_.get())) return {Kind::failed, Reason::no_peer};
        return outcome;
    }

    const tcp::FourTuple as_dialled_{};
    const std::uint32_t stamp_ = 0;
    Instant next_try_{};
    Reason obstacle_ = Reason::no_peer;
    os::OwnFd listener_;
    meeting_dir::Entry entry_;
};

class SeekingClient final : public Party {
public:
    SeekingClient(const tcp::FourTuple& ends, const Search& search)
        : Party{ends, Venue::nearby, search.silence}, search_{search} {}

    [[nodiscard]] Reason silence() const override { return search_.silence; }

private:
    // Most servers never answer, so the dials soon get rare.
    static constexpr std::uint32_t longest_pause_in_steps = 16;
    static constexpr Duration longest_pause = std::chrono::milliseconds{20};

    Outcome look_for_other_end(MeetingHost& host) override {
        if (line_) return hear_answer(host);
        if (++looks_ < next_look_ && os::now() < next_dial_) return waiting();
        next_look_ = looks_ + std::min(looks_ / 2 + 1, longest_pause_in_steps);
        next_dial_ = os::now() + longest_pause;
        if (looks_ == 1 && search_.in_directory) {
            if (const Reason why = meeting_dir::obstacle(); why != Reason::none) {
                search_.in_directory.reset();
                if (why != Reason::no_resources) search_.silence = silence_ = why;
                if (!search_.nearby) return {Kind::failed, why};
            }
        }
        runtime::Budget::Share share = the_runtime->budgets.take_meeting();
        if (!share || suspect_sockets::full() || !line_.adopt(dial())) return waiting();
        share_ = std::move(share);
        return introduce(host);
    }

    [[nodiscard]] Outcome waiting() const {
        return {Kind::pending, silence() == Reason::no_peer ? Reason::meeting : search_.silence};
    }

    long dial() {
        if (search_.in_directory) {
            venue_ = Venue::directory;
            if (const long line = dial_in_directory(*search_.in_directory); line >= 0) return line;
        }
        venue_ = Venue::nearby;
        const long line = search_.nearby ? new_line() : -ENOENT;
        if (line < 0) return line;
        const os::AbstractName name = nearby_name(ends_.local, ends_.remote);
        const long result = sys(SYS_connect, line, name.address(), name.size());
        if (result < 0) sys(SYS_close, line);
        return result < 0 ? result : line;
    }

    // A wide range has many names. The SYN most likely left at once; the others take turns.
    long dial_in_directory(const StampRange& range) {
        constexpr std::uint32_t width = meeting_dir::stamps_per_name;
        const std::uint32_t names = (range.first % width + range.span) / width + 1;
        const meeting_dir::Folder folder;
        long line = -ENOENT;
        for (std::uint32_t tried = 0; tried < std::min(names, 3U) && line < 0; ++tried) {
            const std::uint32_t index = tried < 2 ? tried : 2 + turns_++ % (names - 2);
            line = folder.dial(meeting_dir::server_name(ends_.local, range.first + index * width));
        }
        return line;
    }

    // It does not commit yet: a relative who wanted the socket would have to wait for the server.
    Outcome introduce(MeetingHost& host) {
        if (os::network_of(line_.get()) != os::network_of(host.fd()))
            return {Kind::hopeless, Reason::confined};
        if (!the_runtime->start()) return {Kind::failed, Reason::no_resources};
        Introduction ours{host.fd(), ends_};
        if (!lends()) {
            vouch_for_own_user(host.fd());
        } else if (search_.in_directory) {
            ours.words.first_stamp = search_.in_directory->first;
            ours.words.stamp_span = search_.in_directory->span;
            if (!ours.lend(host.fd())) return {Kind::failed, Reason::no_resources};
            const Reason why = ticket_.make(line_.get(), meeting_dir::ticket_name(ours.ringer));
            if (why != Reason::none)
                return {Kind::failed, why == Reason::meeting ? Reason::no_peer : why};
        }
        return ours.send(line_.get()) ? Outcome{} : dial_again();
    }

    Outcome dial_again() {
        hang_up();
        ticket_.remove();
        share_ = {};
        return waiting();
    }

    Outcome hear_answer(MeetingHost& host) {
        Introduction theirs;
        const long length = theirs.peek(line_.get());
        if (length == -EAGAIN) return {};
        if (length <= 0) return dial_again();
        if (length != sizeof theirs.words || theirs.words.version != segment_version)
            return {Kind::failed, Reason::version};
        if (!theirs.is_harmless()) return {Kind::failed, Reason::peer_identity};
        if (theirs.segment < 0 || (lends() && (theirs.ringer < 0 || theirs.probe < 0)))
            return {Kind::failed, Reason::no_resources};
        const tcp::FourTuple candidate = mirror_of(theirs.words);
        if (!lends() && !may_be_our_server(candidate)) return {Kind::failed, Reason::peer_identity};
        if (const Reason why = commit(host); why != Reason::none) return {Kind::failed, why};
        Outcome outcome = open_path(host, theirs, candidate, theirs.segment);
        hang_up(outcome.path != nullptr);
        return outcome;
    }

    // Anybody can get a socket that names our address as its peer, by connecting from that port to
    // a listener of its own. But then a third socket mirrors that one.
    [[nodiscard]] bool may_be_our_server(const tcp::FourTuple& candidate) const {
        const OtherEndProbe probe;
        return candidate.local == ends_.local && holds_other_end(line_.get(), candidate, probe) &&
               !probe.look_up({candidate.remote, candidate.local, candidate.scope}).here;
    }

    Search search_;
    std::uint32_t looks_ = 0;
    std::uint32_t next_look_ = 0;
    Instant next_dial_{};
    std::uint32_t turns_ = 0;
    meeting_dir::Entry ticket_;
};

}  // namespace

std::unique_ptr<Meeting> await_nearby(const tcp::FourTuple& ends,
                                      const tcp::FourTuple& as_dialled) {
    return std::unique_ptr<Meeting>{new (std::nothrow) WaitingServer{ends, as_dialled}};
}

std::unique_ptr<Meeting> await_in_directory(const tcp::FourTuple& ends, std::uint32_t syn_stamp) {
    return std::unique_ptr<Meeting>{new (std::nothrow) WaitingServer{ends, syn_stamp}};
}

std::unique_ptr<Meeting> seek(const tcp::FourTuple& ends, const Search& search) {
    return std::unique_ptr<Meeting>{new (std::nothrow) SeekingClient{ends, search}};
}

}  // namespace sdp::indirect_meeting
