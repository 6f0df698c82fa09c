import com.google.protobuf.StringValue;
import io.grpc.MethodDescriptor;
import io.grpc.ServerServiceDefinition;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.protobuf.services.HealthStatusManager;
import io.grpc.stub.ServerCalls;
import io.grpc.stub.StreamObserver;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;

/** Serves /test.Sleeper/Sleep and health checks on loopback. Its arguments are the port and the number of threads. */
public class Server {
    public static void main(String[] args) throws Exception {
        var text = ProtoUtils.marshaller(StringValue.getDefaultInstance());
        var method = MethodDescriptor.newBuilder(text, text)
                .setType(MethodDescriptor.MethodType.UNARY)
                .setFullMethodName("test.Sleeper/Sleep")
                .build();
        NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])))
                .executor(Executors.newFixedThreadPool(Integer.parseInt(args[1])))
                .addService(ServerServiceDefinition.builder("test.Sleeper").addMethod(method, ServerCalls.asyncUnaryCall(Server::sleep)).build())
                .addService(new HealthStatusManager().getHealthService())
                .build()
                .start()
                .awaitTermination();
    }

    private static void sleep(StringValue milliseconds, StreamObserver<StringValue> answer) {
        try {
            Thread.sleep(Long.parseLong(milliseconds.getValue()));
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        answer.onNext(milliseconds);
        answer.onCompleted();
    }
}
