// Maps one segment for two channels.
#include "test/sim/shm_pair.h"

namespace sdp::sim {

namespace shm = fabric::shm;

ShmPair::ShmPair(pid_t copy_target) {
    expect(service_bell_.open(), "cannot open a bell");
    const int fd = static_cast<int>(shm::create_segment());
    expect(fd >= 0, "cannot create a segment");
    os::Mapping mapping = shm::map_segment(fd);
    ::close(fd);
    expect(static_cast<bool>(mapping), "cannot map the segment");
    segment_ = {mapping.data(), shm::segment_size};

    // ThreadSanitizer knows memory by its address, so both ends must use the same one.
    const auto peer = std::make_shared<shm::Peer>(copy_target, true, false);
    ends_[1] = std::make_unique<shm::ShmChannel>(os::Mapping::view(mapping), 1, peer, 1,
                                                 service_bell_.id());
    ends_[0] =
        std::make_unique<shm::ShmChannel>(std::move(mapping), 0, peer, 0, service_bell_.id());
}

void ShmPair::restore_bells() {
    for (shm::WakeState& end : reinterpret_cast<shm::Control*>(segment_.data())->ends) {
        end.bell[0] = end.bell[1] = end.service_bell = service_bell_.id();
    }
}

std::size_t ShmPair::resident_bytes() const {
    const auto page = static_cast<std::size_t>(::getpagesize());
    std::vector<unsigned char> pages((segment_.size() + page - 1) / page);
    expect(::mincore(segment_.data(), segment_.size(), pages.data()) == 0, "mincore failed");
    return page * static_cast<std::size_t>(std::count(pages.begin(), pages.end(), 1));
}

bool send_quickly(transfer::Endpoint& endpoint, fabric::Channel& channel, IoCursor& bytes) {
    auto* shared = dynamic_cast<shm::ShmChannel*>(&channel);
    if (shared == nullptr || bytes.empty() || !endpoint.send_quickly(*shared, bytes)) return false;
    bytes.advance(bytes.remaining());
    return true;
}

bool receive_quickly(transfer::Endpoint& endpoint, fabric::Channel& channel, IoCursor& bytes) {
    auto* shared = dynamic_cast<shm::ShmChannel*>(&channel);
    const std::size_t count = shared != nullptr ? endpoint.receive_quickly(*shared, bytes, 1) : 0;
    expect(count <= bytes.remaining(), "a receive ran past its buffer");
    bytes.advance(count);
    return count > 0;
}

std::unique_ptr<Pair> connect_shm(std::uint64_t /*seed*/) { return std::make_unique<ShmPair>(); }

}  // namespace sdp::sim
