package boostermq.support;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketException;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;
import org.apache.rocketmq.remoting.exception.RemotingCommandException;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/**
 * One socket under the stock client's codec. It shows what {@code NettyRemotingClient} hides: frames
 * that nobody asked for, silence, and a connection's end.
 */
public final class Connection implements AutoCloseable {
    private final Socket socket;
    private final DataInputStream input;
    private final List<RemotingCommand> unclaimed = new ArrayList<>();

    public Connection(String address) throws IOException {
        this(address, Await.PATIENCE);
    }

    /** Gives up on connecting, and on each read, after that time. */
    public Connection(String address, Duration patience) throws IOException {
        socket = dial(address, patience);
        socket.setTcpNoDelay(true);
        socket.setSoTimeout((int) patience.toMillis());
        input = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
    }

    public static Reply callOnce(String address, Request request) throws IOException {
        try (var connection = new Connection(address)) {
            return connection.call(request);
        }
    }

    static Socket dial(String address, Duration patience) throws IOException {
        int colon = address.lastIndexOf(':');
        var peer = new InetSocketAddress(address.substring(0, colon), Integer.parseInt(address.substring(colon + 1)));
        var socket = new Socket();
        socket.connect(peer, (int) patience.toMillis());
        return socket;
    }

    public Reply call(Request request) throws IOException {
        return replyTo(submit(request));
    }

    /** Writes the request without waiting, and returns its opaque. */
    public int submit(Request request) throws IOException {
        write(request.frame());
        return request.opaque();
    }

    public void write(byte[] bytes) throws IOException {
        socket.getOutputStream().write(bytes);
    }

    public Reply replyTo(int opaque) throws IOException {
        return new Reply(claim(frame -> frame.isResponseType() && frame.getOpaque() == opaque));
    }

    /** Waits for a request from the server. */
    public RemotingCommand nextRequest() throws IOException {
        return claim(frame -> !frame.isResponseType());
    }

    /** Fails if a frame is unclaimed, or if one arrives or the connection ends within that time. */
    public void assertSilentFor(Duration time) throws IOException {
        assertEquals(List.of(), unclaimed);
        socket.setSoTimeout((int) time.toMillis());
        assertThrows(SocketTimeoutException.class, () -> unclaimed.add(read()), () -> "got " + unclaimed);
        socket.setSoTimeout((int) Await.PATIENCE.toMillis());
    }

    /** Waits for a byte or the end of the connection, and tells whether the end came first. */
    public boolean endsWithoutReply() throws IOException {
        try {
            return input.read() == -1;
        } catch (SocketException reset) {
            return true;
        }
    }

    @Override
    public void close() {
        try {
            socket.close();
        } catch (IOException e) {
            throw new AssertionError(e);
        }
    }

    private RemotingCommand claim(Predicate<RemotingCommand> wanted) throws IOException {
        for (int next = 0; ; next++) {
            if (next == unclaimed.size()) {
                unclaimed.add(read());
            }
            if (wanted.test(unclaimed.get(next))) {
                return unclaimed.remove(next);
            }
        }
    }

    private RemotingCommand read() throws IOException {
        byte[] frame = new byte[input.readInt()];
        input.readFully(frame);
        try {
            return RemotingCommand.decode(frame);
        } catch (RemotingCommandException e) {
            throw new AssertionError("the stock client cannot decode a frame", e);
        }
    }
}
