"""What `tftflow.load` returns. Nothing here imports TFT, which would switch tf.keras to Keras 2."""
