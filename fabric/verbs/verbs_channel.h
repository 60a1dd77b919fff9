// A channel over one reliable queue pair.
#pragma once

#include <array>
#include <memory>

#include "fabric/channel.h"
#include "fabric/verbs/kit.h"
#include "os/clock.h"

namespace sdp::fabric::verbs {

// It wakes nobody itself: whoever gets its cookie from the hub or its line does, after tend(). The
// cookie comes for a solicited message, for a failure, and for anything at all after arm().
class VerbsChannel final : public Channel, Blocks {
public:
    // A path that carried traffic is probed this much later.
    static constexpr Duration probe_interval = std::chrono::seconds{1};

    // Posts the receives, so the kit's queue pair must be initialised. A probe has `patience` to be
    // answered.
    VerbsChannel(KitLoan kit, Duration patience);
    ~VerbsChannel() override;

    Bytes reserve(std::size_t header, std::size_t payload) override;
    void post(std::size_t header, std::size_t payload, Side wake) override;
    void insist_on_next() override { insists_ = true; }
    void solicit_next() override { solicits_ = true; }
    void post_from_block(std::size_t header, ConstBytes payload) override;
    void ring_doorbell() override;
    bool await_message() override;
    Message receive() override;
    void release() override;
    std::optional<Region> expose(Bytes buffer, Access access) override;
    std::optional<std::size_t> revoke(Access access) override;
    void start_read(const Region& remote, std::size_t offset, Bytes local, bool may_lend) override;
    void start_write(const Region& remote, ConstBytes local, bool may_lend) override;
    Completion poll_read() override { return finish(read_); }
    Completion poll_write() override { return finish(write_); }
    [[nodiscard]] bool can_copy_directly() const override { return true; }
    void disconnect() override;
    [[nodiscard]] bool has_news(Side side) const override;
    void arm(Side side, std::uint64_t bell) override;
    std::atomic<std::uint32_t>& futex(Side side) override { return futexes_[side == writers]; }

    // Whether a registration failed for lack of locked memory, and none as large has worked since.
    [[nodiscard]] bool short_of_locked_memory() const { return too_large_to_pin_ != 0; }

    // An end that only receives would never notice a dead link, nor would iWARP for many minutes.
    // So each end reads the other's beacon, which needs no help from the other's process.
    [[nodiscard]] Region beacon() const;
    void set_peer_beacon(const Region& beacon) { peer_beacon_ = beacon; }
    // Whether there has been traffic that no probe has followed yet.
    [[nodiscard]] bool path_is_unchecked() const { return unchecked_; }
    // Call it whenever the cookie comes, and at the time it returns; and a few times a second while
    // the path is unchecked or word is expected. Then look for messages. It may break the channel.
    Instant tend(Instant now, bool expects_word);

    // For setting up, until the channel is first disconnected.
    Kit& kit() { return *kit_; }

private:
    using Armed = CompletionQueue::Armed;

    // The scope of one of the owner's calls. What other threads found out is published at its end.
    class Entered {
    public:
        explicit Entered(VerbsChannel& channel);
        Entered(const Entered&) = delete;
        Entered& operator=(const Entered&) = delete;
        ~Entered();

    private:
        VerbsChannel& channel_;
        ForeignCalls scope_;
        std::lock_guard<os::Lock> hold_;
    };

    // A Read or a Write, from its start until its owner has seen the end. Each piece is registered
    // while the one before is on the wire.
    struct Transfer {
        std::array<Registration, SendWindow::most_pieces> registrations;
        std::array<std::uint64_t, SendWindow::most_pieces + 1> numbers{};
        std::size_t posted = 0, done = 0, seen = 0;  // pieces
        std::size_t bytes = 0;
        std::optional<Region> to_confirm;  // by one more Read, when the pieces have come

        [[nodiscard]] bool under_way() const { return done < posted; }
        void end() {
            posted = done = seen = bytes = 0;
            to_confirm.reset();
        }
    };
    struct Receive {
        std::byte* buffer = nullptr;
        std::uint32_t length = 0;
        bool large = false;
    };
    struct Request {
        ibv_send_wr request;
        std::array<ibv_sge, 2> entries;
    };

    std::byte* take_block() override;
    void give_back(std::byte* block) override { pool_->give_back(block); }
    std::byte* keep_message() override;
    bool use_large_receives(bool on) override { return std::exchange(large_receives_, on); }
    [[nodiscard]] bool last_receive_is_large() const override {
        return receives_[(released_ - 1) % Kit::receives].large;
    }
    [[nodiscard]] bool has_blocks() const override { return !disconnected_ && !pool_->empty(); }
    void trim() override;

    // These make system calls, so they leave `lock_` free meanwhile.
    Registration register_buffer(ConstBytes buffer, unsigned access);
    void unregister(Registration& registration);
    void start(Transfer& transfer, ibv_wr_opcode opcode, ConstBytes local, const Region& remote);
    Completion finish(Transfer& transfer);

    // The rest need `lock_`.
    void post_receive(std::uint64_t number, std::byte* block);
    Request& add_request(ibv_wr_opcode opcode, ConstBytes local, std::uint32_t key);
    std::uint64_t seal(Request& added, std::size_t ring_bytes);
    std::uint64_t submit_transfer(ibv_wr_opcode opcode, ConstBytes local, std::uint32_t key,
                                  const Region& remote);
    std::uint64_t read_one_byte(const Region& remote);
    void submit();
    void reap_receives();
    void reap_sends();
    void arm_queues(Armed received, Armed sent);
    Instant moderate_events(Instant now);
    void watch_path(Instant now, bool expects_word);
    void fail();

    const Origin origin_;
    const Duration patience_;
    KitLoan kit_;  // null once the device is lost, and the channel disconnected
    const std::shared_ptr<BlockPool> pool_;
    const std::uint64_t events_before_;  // that the kit's queues had had
    bool disconnected_ = false;
    bool unchecked_ = false;

    // has_news() comes without the owner's lock.
    os::Lock lock_;
    bool failed_ = false;
    std::uint64_t receiver_not_ready_ = 0;

    std::uint64_t arrived_ = 0;
    std::uint64_t released_ = 0;
    std::array<Receive, Kit::receives> receives_{};
    bool large_receives_ = false;

    SendWindow window_;
    std::byte* reserved_ = nullptr;
    std::array<Request, 8> chain_{};  // that waits for the doorbell
    std::size_t chained_ = 0;
    bool insists_ = false;
    bool solicits_ = false;
    bool wants_room_ = false;
    bool room_came_ = false;

    Transfer read_;
    Transfer write_;
    std::array<std::array<Registration, most_readable>, 2> exposed_;  // by access; the oldest first
    std::size_t too_large_to_pin_ = 0;

    bool has_sleeper_ = false;  // arm() has been called since the last event
    unsigned looks_ = 0;        // since the last tend()
    std::uint64_t events_tended_ = 0;
    unsigned events_in_burst_ = 0;
    Instant last_event_{};
    std::optional<Instant> muted_until_;

    std::optional<Region> peer_beacon_;
    std::optional<std::uint64_t> probe_;
    Instant probe_time_ = never;  // when the next is due, or the present one has failed
    std::uint64_t traffic_at_probe_ = 0;
    std::uint64_t signs_of_life_ = 0, signs_seen_ = 0;

    std::array<std::atomic<std::uint32_t>, 2> futexes_{};
};

}  // namespace sdp::fabric::verbs
