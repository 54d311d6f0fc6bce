/** The 5.x client's compression, by reflection so that the peer also compiles against 4.9.3. */
final class Codecs {
  private static final String PACKAGE = "org.apache.rocketmq.common.compression.";

  static Object type(String name) throws Exception {
    return Class.forName(PACKAGE + "CompressionType").getField(name).get(null);
  }

  static String compress(Command command) throws Exception {
    Object codec = codec(command.type);
    return Json.bytes(
        (byte[]) codec.getClass().getMethod("compress", byte[].class, int.class).invoke(codec, command.bytes(), 5));
  }

  static String decompress(Command command) throws Exception {
    Object codec = codec(command.type);
    return Json.bytes((byte[]) codec.getClass().getMethod("decompress", byte[].class).invoke(codec, command.bytes()));
  }

  private static Object codec(String name) throws Exception {
    Object type = type(name);
    return Class.forName(PACKAGE + "CompressorFactory").getMethod("getCompressor", type.getClass()).invoke(null, type);
  }
}
