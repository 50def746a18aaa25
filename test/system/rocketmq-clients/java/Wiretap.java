import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.*;

/** Chooses the form of a client's headers, and notes what passes. A hook also sees the broker's own requests. */
final class Wiretap implements RPCHook {
  static final int SEND = 310;
  static final int CONSUMERS_CHANGED = 40;

  final Map<Integer, String> addressByCode = new ConcurrentHashMap<>();
  private final RPCHook signer;
  private final SerializeType form;

  Wiretap(RPCHook signer, SerializeType form) {
    this.signer = signer;
    this.form = form;
  }

  public void doBeforeRequest(String address, RemotingCommand request) {
    addressByCode.put(request.getCode(), Objects.toString(address));
    request.setSerializeTypeCurrentRPC(form);
    signer.doBeforeRequest(address, request);
  }

  public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
}
