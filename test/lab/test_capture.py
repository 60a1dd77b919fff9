"""Wireshark's dissector, which knows nothing of this project, reads what goes over the wire."""
import signal
import struct
import subprocess
from collections import namedtuple

import pytest

from lab.hosts import await_output, finish, library

pytestmark = pytest.mark.deadline(400)
SIZE = 200_000
DATA, SRCAVAIL, SINKAVAIL, RDMA_RD_COMPL, RDMA_WR_COMPL = 0xFF, 0xFE, 0xFD, 0x06, 0x05
SEND_FIRST, SEND_ONLY, READ_REQUEST, WRITE_FIRST, WRITE_ONLY = 0, 4, 12, 6, 10
TRANSPORT_HEADER, BSDH, CHECKSUM = 12, 16, 4
FIELDS = """infiniband.bth.opcode infiniband.bth.destqp infiniband.bth.psn infiniband_sdp.bsdh.mid
            infiniband_sdp.bsdh.bufs infiniband_sdp.bsdh.len infiniband_sdp.bsdh.mseq
            infiniband.reth.va infiniband.reth.r_key infiniband.reth.dmalen""".split()
Packet = namedtuple("Packet", "sender receiver opcode queue psn mid bufs length sequence address "
                              "key size body")


def capture(hosts, mode):
    """The packets of one stream in that mode, without retransmissions."""
    if hosts.provider != "rxe":
        pytest.skip("the dissector is for InfiniBand's transport")
    tcpdump = hosts.server.start(
        ["sh", "-c", "exec tcpdump -Z root -i $LAB_NETDEV -B 32768 -s 9100 --immediate-mode "
                     f"-w $LAB_SHARED/{mode}.pcap udp port 4791"])
    await_output(tcpdump, "listening on")
    env = library(mode=mode)
    steps = f"until pour:{mode}:{2 * SIZE}:{SIZE}"
    hosts.converse(steps, steps, env, env)
    tcpdump.kill(signal.SIGINT)
    finish(tcpdump)
    rows = subprocess.run(
        ["tshark", "-n", "-r", hosts.server.shared / f"{mode}.pcap", "-Tfields", "-Eoccurrence=f",
         "-dinfiniband,infiniband_sdp", "-oinfiniband.try_heuristic_first:FALSE",
         "-eeth.src", "-eeth.dst", *(f"-e{field}" for field in FIELDS), "-eudp.payload"],
        capture_output=True, text=True, check=True, timeout=120).stdout.splitlines()
    packets = {}
    # Each host numbers its queues and keys by itself, so the two may use the same numbers.
    for sender, receiver, *numbers, payload in (row.split("\t") for row in rows):
        packet = Packet(sender, receiver,
                        *(int(number, 0) if number else None for number in numbers),
                        bytes.fromhex(payload)[TRANSPORT_HEADER + BSDH:])
        packets.setdefault((receiver, packet.opcode, packet.queue, packet.psn), packet)
    # Each end's first Send belongs to the meeting, and is no SDP message.
    first_sends = {(packet.receiver, packet.queue): packet
                   for packet in reversed(packets.values()) if packet.opcode == SEND_ONLY}
    kept = [packet for packet in packets.values() if packet not in first_sends.values()]
    # A checksum and up to three bytes of padding follow the message.
    assert all(0 <= BSDH + len(packet.body) - CHECKSUM - packet.length < 4
               for packet in kept if packet.opcode == SEND_ONLY)
    return kept


def messages(packets, mid):
    return [packet for packet in packets if packet.opcode == SEND_ONLY and packet.mid == mid]


def transfers(packets, *opcodes):
    """Without the one-byte Reads that probe the path."""
    return [packet for packet in packets
            if packet.opcode in opcodes and (packet.opcode, packet.size) != (READ_REQUEST, 1)]


def check_zero_copy(packets, advert_mid, advert_length, report_mid, moves):
    adverts = messages(packets, advert_mid)
    assert all(advert.length in advert_length and advert.bufs == 16 for advert in adverts)
    regions = {(advert.sender, *struct.unpack_from(">IIQ", advert.body)) for advert in adverts}
    for move in moves:
        assert any((owner, key) == (move.receiver, move.key) and
                   address <= move.address <= address + length - move.size
                   for owner, length, key, address in regions), move
    reports = messages(packets, report_mid)
    assert {report.length for report in reports} == {BSDH + 4}
    reported = sum(struct.unpack_from(">I", report.body)[0] for report in reports)
    # A Read that is resumed asks again for its tail.
    whole = {(move.receiver, move.key, move.address + move.size): move.size
             for move in reversed(moves)}
    assert reported == sum(whole.values()) >= SIZE


def test_bcopy_is_send_and_receive(hosts):
    packets = capture(hosts, "bcopy")
    assert not transfers(packets, READ_REQUEST, WRITE_FIRST, WRITE_ONLY)
    # The dissector also looks for a header in the later packets of a long message.
    data = [packet for packet in packets if packet.opcode in (SEND_FIRST, SEND_ONLY)
            and packet.mid == DATA and packet.length > 100]
    assert data and {packet.bufs for packet in data} == {16}
    for sender in {packet.sender for packet in data}:
        numbers = [packet.sequence for packet in data if packet.sender == sender]
        assert numbers == sorted(set(numbers))


def test_srcavail_is_rdma_read(hosts):
    packets = capture(hosts, "srcavail")
    assert not transfers(packets, WRITE_FIRST, WRITE_ONLY)
    # In Combined mode an advertisement carries one byte.
    check_zero_copy(packets, SRCAVAIL, [BSDH + 17], RDMA_RD_COMPL, transfers(packets, READ_REQUEST))


def test_sinkavail_is_rdma_write(hosts):
    packets = capture(hosts, "sinkavail")
    assert not transfers(packets, READ_REQUEST)
    check_zero_copy(packets, SINKAVAIL, [BSDH + 20], RDMA_WR_COMPL,
                    transfers(packets, WRITE_FIRST, WRITE_ONLY))
