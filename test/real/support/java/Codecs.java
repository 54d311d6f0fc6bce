import org.apache.rocketmq.common.UtilAll;

/** The client's compression. LZ4 and zstd go by reflection, since 4.9.3 lacks them. */
final class Codecs {
  private static final String PACKAGE = "org.apache.rocketmq.common.compression.";

  static Object type(String name) throws Exception {
    return Class.forName(PACKAGE + "CompressionType").getField(name).get(null);
  }

  static String compress(Command command) throws Exception {
    if (command.type.equals("ZLIB")) return Json.bytes(UtilAll.compress(command.bytes(), 5));
    Object codec = codec(command.type);
    return Json.bytes(
        (byte[]) codec.getClass().getMethod("compress", byte[].class, int.class).invoke(codec, command.bytes(), 5));
  }

  static String decompress(Command command) throws Exception {
    if (command.type.equals("ZLIB")) return Json.bytes(UtilAll.uncompress(command.bytes()));
    Object codec = codec(command.type);
    return Json.bytes((byte[]) codec.getClass().getMethod("decompress", byte[].class).invoke(codec, command.bytes()));
  }

  private static Object codec(String name) throws Exception {
    Object type = type(name);
    return Class.forName(PACKAGE + "CompressorFactory").getMethod("getCompressor", type.getClass()).invoke(null, type);
  }
}
