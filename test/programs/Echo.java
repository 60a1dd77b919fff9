// Echo server|client blocking|nio. The client checks the echo, says so, and stays until its input
// ends.
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.Arrays;
import java.util.Random;

public class Echo {
    static final InetSocketAddress ADDRESS = new InetSocketAddress("127.0.0.1", 7000);
    static final int SIZE = 48 << 20;
    static final int PIECE = 64 << 10;

    static void serveBlocking() throws IOException {
        try (ServerSocket listener = new ServerSocket()) {
            listener.bind(ADDRESS);
            try (Socket socket = listener.accept()) {
                socket.getInputStream().transferTo(socket.getOutputStream());
            }
        }
    }

    static void serveNio() throws IOException {
        try (ServerSocketChannel listener = ServerSocketChannel.open().bind(ADDRESS);
             SocketChannel channel = listener.accept();
             Selector selector = Selector.open()) {
            SelectionKey key = channel.configureBlocking(false).register(selector, 0);
            ByteBuffer held = ByteBuffer.allocateDirect(PIECE);
            while (channel.read(held) >= 0) {
                channel.write(held.flip());
                held.compact();
                key.interestOps(held.position() > 0 ? SelectionKey.OP_WRITE : SelectionKey.OP_READ);
                selector.select(ready -> {});
            }
        }
    }

    static void askBlocking(byte[] data) throws Exception {
        try (Socket socket = new Socket(ADDRESS.getAddress(), ADDRESS.getPort())) {
            Thread writer = new Thread(() -> {
                try {
                    socket.getOutputStream().write(data);
                } catch (IOException error) {
                    throw new IllegalStateException(error);
                }
            });
            writer.start();
            report(data, socket.getInputStream().readNBytes(SIZE));
            writer.join();
        }
    }

    static void askNio(byte[] data) throws IOException {
        try (SocketChannel channel = SocketChannel.open(); Selector selector = Selector.open()) {
            SelectionKey key =
                channel.configureBlocking(false).register(selector, SelectionKey.OP_CONNECT);
            channel.connect(ADDRESS);
            while (!channel.finishConnect()) selector.select(ready -> {});
            ByteBuffer out = ByteBuffer.allocateDirect(SIZE).put(data).flip();
            ByteBuffer in = ByteBuffer.allocateDirect(SIZE);
            while (in.hasRemaining()) {
                key.interestOps(
                    SelectionKey.OP_READ | (out.hasRemaining() ? SelectionKey.OP_WRITE : 0));
                selector.select(ready -> {});
                int piece = Math.min(PIECE, out.remaining());
                out.position(out.position() + channel.write(out.slice(out.position(), piece)));
                if (channel.read(in) < 0) throw new IOException("the echo ended early");
            }
            byte[] echo = new byte[SIZE];
            in.flip().get(echo);
            report(data, echo);
        }
    }

    static void report(byte[] data, byte[] echo) throws IOException {
        System.out.println(Arrays.equals(data, echo) ? "equal" : "different");
        System.in.read();
    }

    public static void main(String[] arguments) throws Exception {
        boolean nio = arguments[1].equals("nio");
        if (arguments[0].equals("server")) {
            if (nio) serveNio(); else serveBlocking();
            return;
        }
        byte[] data = new byte[SIZE];
        new Random(1).nextBytes(data);
        if (nio) askNio(data); else askBlocking(data);
    }
}
