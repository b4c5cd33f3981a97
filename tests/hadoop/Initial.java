import java.io.IOException;
import org.apache.pig.EvalFunc;
import org.apache.pig.data.Tuple;

/** A function for Pig: the start of a text. */
public class Initial extends EvalFunc<String> {
  @Override
  public String exec(Tuple given) throws IOException {
    String text = (String) given.get(0);
    return text == null ? null : text.substring(0, Math.min(2, text.length()));
  }
}
