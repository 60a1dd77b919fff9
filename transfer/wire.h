// SDP's messages, as bytes and as values. docs/protocol.md describes them.
#pragma once

#include <endian.h>

#include <cstdint>
#include <cstring>
#include <optional>

#include "fabric/channel.h"

namespace sdp::transfer {

// The major version, in the high nibble, must match. A minor version only adds optional things.
inline constexpr std::uint8_t protocol_version = 0x40;
// Across a network, where a replay begins with a mark.
inline constexpr std::uint8_t network_protocol_version = 0x50;
inline constexpr std::size_t bsdh_size = 16;

enum class Mid : std::uint8_t {
    hello = 0x00,
    hello_ack = 0x01,
    disconn = 0x02,
    abort_conn = 0x03,
    send_sm = 0x04,
    rdma_wr_compl = 0x05,
    rdma_rd_compl = 0x06,
    mode_change = 0x07,
    srcavail_cancel = 0x08,
    sinkavail_cancel = 0x09,
    sink_cancel_ack = 0x0A,
    ch_rcv_buf = 0x0B,
    ch_rcv_buf_ack = 0x0C,
    susp_comm = 0x0D,
    susp_comm_ack = 0x0E,
    invite = 0x40,
    seam = 0x41,
    consumed = 0x42,
    next_srcavail = 0x43,
    claim = 0x44,
    verdict = 0x45,
    question = 0x46,
    report = 0x47,
    report_step = 0x48,
    rdma_wr_ack = 0x49,
    doubt = 0x4A,
    sinkavail = 0xFD,
    srcavail = 0xFE,
    data = 0xFF,
};

enum class FlowMode : std::uint8_t { buffered = 0, combined = 1, pipelined = 2 };

// In ModeChange, and in SuspComm and its answer: the message is about the recipient's sending.
inline constexpr std::uint8_t from_sink = 0x80;

struct Bsdh {
    Mid mid = Mid::data;
    std::uint16_t bufs = 0;
    std::uint32_t length = 0;
    std::uint32_t sequence = 0;
    std::uint32_t acknowledged = 0;
    std::uint8_t large = 0;  // how many of the private buffers that were posted last are large
};

// The fields of every kind of body; each kind uses some.
struct Body {
    std::uint8_t code = 0;     // version; new mode; who stops; in a Consumed, unsent: urgent
    std::uint32_t count = 0;   // bytes moved; NonDiscards; private buffer size; step
    std::uint64_t offset = 0;  // in a stream; in Hello, the TCP receive buffer's size
    fabric::Region region{};
};

inline constexpr std::size_t unknown_message = ~std::size_t{0};

constexpr std::size_t body_size(Mid mid) {
    switch (mid) {
        case Mid::data:
        case Mid::disconn:
        case Mid::abort_conn:
        case Mid::send_sm:
        case Mid::srcavail_cancel:
        case Mid::sinkavail_cancel:
        case Mid::sink_cancel_ack:
        case Mid::invite:
        case Mid::question:
        case Mid::rdma_wr_ack:
        case Mid::doubt:
            return 0;
        case Mid::rdma_wr_compl:
        case Mid::rdma_rd_compl:
        case Mid::mode_change:
        case Mid::ch_rcv_buf:
        case Mid::ch_rcv_buf_ack:
        case Mid::report_step:
        case Mid::verdict:
            return 4;
        case Mid::seam:
        case Mid::consumed:
            return 8;
        case Mid::hello:
        case Mid::hello_ack:
        case Mid::susp_comm:
        case Mid::susp_comm_ack:
        case Mid::srcavail:
        case Mid::next_srcavail:
        case Mid::claim:
        case Mid::report:
            return 16;
        case Mid::sinkavail:
            return 20;
    }
    return unknown_message;
}

namespace detail {

template <class T>
T swap_to_big(T value) {
    if constexpr (sizeof value == 1) return value;
    if constexpr (sizeof value == 2) return htobe16(value);
    if constexpr (sizeof value == 4) return htobe32(value);
    if constexpr (sizeof value == 8) return htobe64(value);
}

template <class T>
void put(std::byte* at, T value) {
    value = swap_to_big(value);
    std::memcpy(at, &value, sizeof value);
}

template <class T>
void get(const std::byte* at, T& value) {
    std::memcpy(&value, at, sizeof value);
    // The bytes may be shared with the peer, so the compiler must not read them a second time.
    asm("" : "+r"(value));
    value = swap_to_big(value);
}

// The one statement of each body's layout, for both encoding and decoding.
template <class AnyBody, class Visit>
void each_field(Mid mid, AnyBody& body, Visit visit) {
    switch (mid) {
        case Mid::rdma_wr_compl:
        case Mid::rdma_rd_compl:
        case Mid::ch_rcv_buf:
        case Mid::ch_rcv_buf_ack:
        case Mid::report_step:
            visit(0, body.count);
            break;
        case Mid::mode_change:
        case Mid::verdict:
            visit(0, body.code);
            break;
        case Mid::seam:
        case Mid::consumed:
            visit(0, body.offset);
            break;
        case Mid::hello:
        case Mid::hello_ack:
        case Mid::susp_comm:
        case Mid::susp_comm_ack:
        case Mid::claim:
        case Mid::report:
            visit(0, body.code);
            visit(4, body.count);
            visit(8, body.offset);
            break;
        case Mid::sinkavail:
            visit(16, body.count);
            [[fallthrough]];
        case Mid::srcavail:
        case Mid::next_srcavail:
            visit(0, body.region.length);
            visit(4, body.region.key);
            visit(8, body.region.address);
            break;
        default:
            break;
    }
}

}  // namespace detail

inline void encode(std::byte* at, const Bsdh& header) {
    detail::put(at, static_cast<std::uint8_t>(header.mid));
    detail::put(at + 1, header.large);
    detail::put(at + 2, header.bufs);
    detail::put(at + 4, header.length);
    detail::put(at + 8, header.sequence);
    detail::put(at + 12, header.acknowledged);
}

inline void encode(std::byte* at, Mid mid, const Body& body) {
    const std::size_t size = body_size(mid);
    if (size == unknown_message) return;
    std::memset(at, 0, size);
    detail::each_field(mid, body,
                       [at](int offset, auto field) { detail::put(at + offset, field); });
}

struct Decoded {
    Bsdh header;
    Body body;
    ConstBytes payload;
};

inline void decode(const std::byte* at, Bsdh& header) {
    std::uint8_t mid = 0;
    detail::get(at, mid);
    header.mid = static_cast<Mid>(mid);
    detail::get(at + 1, header.large);
    detail::get(at + 2, header.bufs);
    detail::get(at + 4, header.length);
    detail::get(at + 8, header.sequence);
    detail::get(at + 12, header.acknowledged);
}

// False for a message of unknown kind, of the wrong length, or with payload that it may not carry.
// A message that was topped up is longer than its header says, which `may_have_grown` allows.
[[gnu::always_inline]] inline bool decode(ConstBytes bytes, bool may_have_grown, Decoded& message) {
    if (bytes.size() < bsdh_size) return false;
    const std::byte* at = bytes.data();
    Bsdh& header = message.header;
    decode(at, header);
    if (header.mid == Mid::data) [[likely]] {
        message.payload = bytes.subspan(bsdh_size);
        return header.length == bytes.size() || (may_have_grown && header.length < bytes.size());
    }
    const std::size_t size = body_size(header.mid);
    if (header.length != bytes.size() || size > bytes.size() - bsdh_size) return false;
    detail::each_field(header.mid, message.body, [at](int offset, auto& field) {
        detail::get(at + bsdh_size + offset, field);
    });
    message.payload = bytes.subspan(bsdh_size + size);
    // A later minor version may lengthen its greeting.
    if (header.mid == Mid::hello || header.mid == Mid::hello_ack) message.payload = {};
    return message.payload.empty() || header.mid == Mid::srcavail;
}

}  // namespace sdp::transfer
