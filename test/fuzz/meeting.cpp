// Fuzzes both meetings with all that the other end controls. On one host the product meets the
// fuzzer over a real connection; between two, the fuzzer sits on the wire of a handshake.
#include <dirent.h>
#include <fcntl.h>
#include <fuzzer/FuzzedDataProvider.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "fabric/shm/segment.h"
#include "os/bell.h"
#include "sdp/meeting/indirect_meeting.h"
#include "sdp/meeting/introduction.h"
#include "sdp/meeting/suspect_sockets.h"
#include "sdp/meeting/verbs_handshake.h"

#define REQUIRE(...) \
    ((__VA_ARGS__) ? void() : (std::fputs("failed: " #__VA_ARGS__ "\n", stderr), std::abort()))

namespace sdp {
namespace {

using fabric::shm::segment_size;
using Kind = Meeting::Outcome::Kind;
using Script = FuzzedDataProvider;
using Verdict = Handshake::Verdict;
using Wire = std::vector<std::byte>;

bool rarely(Script& script) { return script.ConsumeIntegral<std::uint8_t>() >= 0xe0; }

// What becomes of a message on its way: often nothing, so that later steps are reached.
Wire tampered(ConstBytes sent, Script& script) {
    Wire bytes{sent.begin(), sent.end()};
    if (rarely(script)) bytes.resize(script.ConsumeIntegral<std::uint8_t>());
    while (!bytes.empty() && rarely(script)) {
        const auto at = script.ConsumeIntegralInRange<std::size_t>(0, bytes.size() - 1);
        bytes[at] ^= std::byte{script.ConsumeIntegral<std::uint8_t>()};
    }
    return bytes;
}

bool begins_with(const Wire& arrived, ConstBytes sent) {
    return arrived.size() >= sent.size() && std::equal(sent.begin(), sent.end(), arrived.begin());
}

// --- One host ---

// One end of a loopback connection that lasts for all runs.
class Host final : public MeetingHost {
public:
    Host() {
        sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
        auto* any = reinterpret_cast<sockaddr*>(&address);
        socklen_t size = sizeof address;
        const int listener = socket(AF_INET, SOCK_STREAM, 0);
        REQUIRE(bind(listener, any, size) == 0 && listen(listener, 1) == 0);
        REQUIRE(getsockname(listener, any, &size) == 0 && connect(fd_, any, size) == 0);
        REQUIRE(accept(listener, nullptr, nullptr) >= 0);
        ends = tcp::four_tuple(fd_).value();
        const auto [low, high] = std::minmax(ends.local, ends.remote);
        for (const tcp::Address* end : {&low, &high}) {
            place.append("/");
            place.append_hex(end->host);
            place.append_hex(end->port);
        }
    }

    [[nodiscard]] int fd() const override { return fd_; }
    [[nodiscard]] bool accepted() const override { return false; }
    [[nodiscard]] const config::Settings& settings() const override { return settings_; }
    [[nodiscard]] std::uint32_t cookie() const override { return 0; }
    Reason commit() override { return refusal; }
    [[nodiscard]] const sockaddr* place_address() const {
        return reinterpret_cast<const sockaddr*>(place.address());
    }

    tcp::FourTuple ends;
    os::AbstractName place{"libsdp/1"};
    Reason refusal = Reason::none;

private:
    int fd_ = socket(AF_INET, SOCK_STREAM, 0);
    config::Settings settings_{};
};

// The fuzzer's own descriptors in one run.
class Descriptors {
public:
    Descriptors() = default;
    Descriptors(const Descriptors&) = delete;
    Descriptors& operator=(const Descriptors&) = delete;
    ~Descriptors() {
        for (const int fd : all_) close(fd);
    }
    int keep(int fd) {
        REQUIRE(fd >= 0);
        return all_.emplace_back(fd);
    }
    int unix_socket() { return keep(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0)); }

private:
    std::vector<int> all_;
};

int count_descriptors() {
    DIR* folder = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(folder) != nullptr) ++count;
    closedir(folder);
    return count;
}

// The control area and the first blocks, which are all that a new channel looks at.
void scribble(int segment, Script& script) {
    constexpr std::uint32_t span = fabric::shm::block_start(1, 1) + fabric::shm::small_block_size;
    while (script.ConsumeBool()) {
        const auto at = script.ConsumeBool() ? fabric::shm::block_start(script.ConsumeBool(), 0)
                                             : script.ConsumeIntegralInRange(0U, span) & ~7U;
        const auto word = script.ConsumeIntegral<std::uint64_t>();
        REQUIRE(pwrite(segment, &word, sizeof word, at) == sizeof word);
    }
}

struct Offer {
    int fd;
    bool sound;  // as a segment
};

Offer make_offer(Descriptors& own, Script& script) {
    if (rarely(script)) {
        if (script.ConsumeBool()) return {own.unix_socket(), false};
        const char* path = script.PickValueInArray({"/dev/zero", "/proc/self/exe", "/"});
        return {own.keep(open(path, script.ConsumeBool() ? O_PATH : O_RDONLY)), false};
    }
    const int fd = own.keep(memfd_create("fuzz", MFD_ALLOW_SEALING));
    scribble(fd, script);
    const std::size_t size = rarely(script)
                                 ? script.ConsumeIntegralInRange<std::size_t>(0, 2 * segment_size)
                                 : segment_size;
    constexpr int unwritable = F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;
    const int seals = rarely(script) ? script.ConsumeIntegralInRange(0, 31) : F_SEAL_SHRINK;
    REQUIRE(ftruncate(fd, static_cast<off_t>(size)) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0);
    return {fd, size == segment_size && (seals & F_SEAL_SHRINK) != 0 && (seals & unwritable) == 0};
}

void send_greeting(int socket, Wire& bytes, const std::vector<int>& fds) {
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(4 * sizeof(int))> control{};
    iovec part{bytes.data(), bytes.size()};
    msghdr message{nullptr, 0, &part, 1, control.data(), 0, 0};
    if (!fds.empty()) {
        message.msg_controllen = CMSG_LEN(fds.size() * sizeof(int));
        *CMSG_FIRSTHDR(&message) = {message.msg_controllen, SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), fds.data(), fds.size() * sizeof(int));
    }
    REQUIRE(sendmsg(socket, &message, MSG_NOSIGNAL) == static_cast<ssize_t>(bytes.size()));
}

// Whatever the peer then does to the file, touching the channel must not fault.
void use(fabric::Channel& channel, int segment) {
    REQUIRE(ftruncate(segment, 0) < 0);
    std::array<std::byte, 256> buffer{};
    for (int round = 0; round < 4; ++round) {
        const fabric::Message message = channel.receive();
        if (message.bytes.empty()) break;
        const iovec part{buffer.data(), std::min(buffer.size(), message.payload)};
        IoCursor into{&part, part.iov_len};
        REQUIRE(channel.shared_bytes()->consume(&into, part.iov_len, false) <= part.iov_len);
        channel.release();
    }
    std::ranges::fill(channel.reserve(16, 100), std::byte{1});
}

void peer_dials(Host& host, Meeting& meeting, Script& script) {
    Descriptors own;
    REQUIRE(meeting.step(host, false, false).kind == Kind::pending);
    const int socket = own.unix_socket();
    REQUIRE(connect(socket, host.place_address(), host.place.size()) == 0);
    if (script.ConsumeBool()) REQUIRE(meeting.step(host, false, false).kind == Kind::pending);

    const std::uint32_t version = 1;
    Wire greeting = tampered(Handshake::bytes_of(version), script);
    std::vector<int> fds;
    bool sound = false;
    for (int left = rarely(script) ? script.ConsumeIntegralInRange(0, 4) : 1; left > 0; --left) {
        const Offer offer = make_offer(own, script);
        if (fds.empty()) sound = offer.sound;
        fds.push_back(offer.fd);
    }
    send_greeting(socket, greeting, fds);
    if (script.ConsumeBool()) shutdown(socket, SHUT_RDWR);

    const Meeting::Outcome outcome = meeting.step(host, false, true);
    REQUIRE(outcome.kind != Kind::pending);
    REQUIRE((outcome.kind == Kind::met) == (sound && host.refusal == Reason::none &&
                                            begins_with(greeting, Handshake::bytes_of(version))));
    if (outcome.kind == Kind::met) use(*outcome.path->channel, fds.front());
}

void peer_listens(Host& host, Meeting& meeting, Script& script) {
    Descriptors own;
    const int listener = own.unix_socket();
    REQUIRE(bind(listener, host.place_address(), host.place.size()) == 0);
    const bool listens = !rarely(script);
    REQUIRE(!listens || listen(listener, 1) == 0);
    const Meeting::Outcome outcome = meeting.step(host, false, true);
    REQUIRE((outcome.kind == Kind::met) == (listens && host.refusal == Reason::none));
    if (outcome.kind != Kind::met) return;

    std::uint32_t version = 0;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
    iovec part{&version, sizeof version};
    msghdr message{nullptr, 0, &part, 1, control.data(), control.size(), 0};
    REQUIRE(recvmsg(own.keep(accept(listener, nullptr, nullptr)), &message, 0) == sizeof version);
    int segment = -1;
    std::memcpy(&segment, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof segment);
    scribble(own.keep(segment), script);
    use(*outcome.path->channel, segment);
}

// The product waits as the server of a diverted connection.
void peer_introduces_itself(Host& host, Script& script) {
    Descriptors own;
    const std::unique_ptr<Meeting> meeting = indirect_meeting::await_nearby(host.ends, host.ends);
    REQUIRE(meeting->step(host, false, false).kind == Kind::pending);
    os::AbstractName place{"libsdp/dialled/1"};
    for (const tcp::Address* end : {&host.ends.remote, &host.ends.local}) {
        place.append("/");
        place.append_hex(end->host);
        place.append_hex(end->port);
    }
    const int line = own.unix_socket();
    REQUIRE(connect(line, reinterpret_cast<const sockaddr*>(place.address()), place.size()) == 0);

    const Introduction::Words words;
    Wire sent = tampered(Handshake::bytes_of(words), script);
    std::vector<int> fds;
    while (fds.size() < 4 && rarely(script)) fds.push_back(make_offer(own, script).fd);
    send_greeting(line, sent, fds);
    // Otherwise the meeting ends with the caller still waiting.
    if (rarely(script)) return;
    const Meeting::Outcome outcome = meeting->step(host, false, true);
    const bool sound = host.refusal == Reason::none && sent.size() >= sizeof words &&
                       begins_with(sent, Handshake::bytes_of(words.version));
    REQUIRE(outcome.kind == (sound ? Kind::met : Kind::failed) ||
            (outcome.kind == Kind::failed && !fds.empty()));
    if (outcome.kind != Kind::met) return;
    Introduction answer;
    REQUIRE(answer.peek(line) == sizeof words && answer.ringer < 0 && answer.probe < 0);
    scribble(answer.segment, script);
    use(*outcome.path->channel, answer.segment);
}

void meet_on_one_host(Script& script) {
    static Host host;
    const int descriptors_before = count_descriptors();
    host.refusal = rarely(script) ? Reason::no_resources : Reason::none;
    Reason reason = Reason::none;
    Syn syn;
    std::unique_ptr<Meeting> meeting = begin_meeting(host, host.ends, syn, reason);
    REQUIRE(meeting != nullptr);
    (script.ConsumeBool() ? peer_listens : peer_dials)(host, *meeting, script);
    meeting.reset();
    peer_introduces_itself(host, script);
    suspect_sockets::clear();
    REQUIRE(count_descriptors() == descriptors_before);
}

// --- Two hosts ---

// One end's view of something on which both should agree.
template <class T>
T seen(T value, Script& script, bool& agreed) {
    if (!rarely(script)) return value;
    agreed = false;
    const auto bit = script.ConsumeIntegralInRange<std::size_t>(0, 8 * sizeof value - 1);
    reinterpret_cast<std::uint8_t*>(&value)[bit / 8] ^= static_cast<std::uint8_t>(1U << bit % 8);
    return value;
}

// Delivers `from`'s confirmation, or reflects `to`'s own.
void confirm(const Handshake& from, Handshake& to, bool agreed, bool trusts, Script& script) {
    const fabric::Region beacon{.address = 0x1122334455667788, .length = 1, .key = 0x99aabbcc};
    const bool reflected = rarely(script);
    const Handshake::Confirmation sent = (reflected ? to : from).confirmation(beacon);
    const Wire arrived = tampered(Handshake::bytes_of(sent), script);
    const Verdict verdict = to.take_confirmation(arrived);
    REQUIRE((verdict == Verdict::malformed) == (arrived.size() < sizeof sent));
    const bool provable = trusts || (agreed && !reflected);
    if (verdict == Verdict::genuine) {
        REQUIRE(provable && (trusts || begins_with(arrived, Handshake::bytes_of(sent.proof))));
        REQUIRE(to.peer_beacon().address != 0);
    }
    if (provable && begins_with(arrived, Handshake::bytes_of(sent))) {
        REQUIRE(verdict == Verdict::genuine);
        REQUIRE(to.peer_beacon().address == beacon.address && to.peer_beacon().key == beacon.key);
    }
}

// An end believes the other exactly if both have one key, and saw the same addresses and nonces.
void meet_between_hosts(Script& script) {
    const SharedKey key{1, 2, 3};
    const tcp::Address server{{1}, {0, 80}};
    const tcp::Address client{{2}, {200, 1}};
    const tcp::Address server_rdma{server.host, {100, 1}};
    const bool trusts = rarely(script);
    bool agreed = true;
    Handshake dialler{key, {server, client}, true, trusts};
    Handshake listener{seen(key, script, agreed),
                       {seen(client, script, agreed), seen(server, script, agreed)},
                       false,
                       trusts};
    dialler.set_nonce({4, 5, 6});
    listener.set_nonce({7, 8, 9});
    dialler.set_rdma_addresses(server_rdma, client);
    const tcp::Address own_rdma = seen(client, script, agreed);
    listener.set_rdma_addresses(own_rdma, seen(server_rdma, script, agreed));

    const Handshake::Request request = dialler.request();
    Wire arrived = tampered(Handshake::bytes_of(request), script);
    agreed = agreed && begins_with(arrived, Handshake::bytes_of(request));
    if (!listener.take_request(arrived)) return REQUIRE(!agreed);

    const Handshake::Acceptance acceptance = listener.acceptance();
    const ConstBytes sent = Handshake::bytes_of(acceptance);
    arrived = tampered(sent, script);
    const Verdict verdict = dialler.take_acceptance(arrived);
    if (verdict == Verdict::malformed) return REQUIRE(!begins_with(arrived, sent));
    REQUIRE((verdict == Verdict::genuine) == (trusts || (agreed && begins_with(arrived, sent))));

    agreed = agreed && begins_with(arrived, sent.first(offsetof(Handshake::Acceptance, proof)));
    confirm(dialler, listener, agreed, trusts, script);
    confirm(listener, dialler, agreed, trusts, script);
}

}  // namespace
}  // namespace sdp

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    sdp::Script script{data, size};
    script.ConsumeBool() ? sdp::meet_between_hosts(script) : sdp::meet_on_one_host(script);
    return 0;
}
