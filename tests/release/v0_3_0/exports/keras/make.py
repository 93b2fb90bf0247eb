"""A SavedModel with a trained Keras 3 model, which reads some of the features: a lookup, a hash and windows among them."""

import keras

import tftflow

keras.utils.set_random_seed(0)
out = tftflow.load("../../jobs/payments/output")
names = ["amount", "shop", "device", "rent", "spent", "idle"]
inputs = {name: tensor for name, tensor in out.keras_inputs(keras).items() if name in names}
joined = keras.layers.Concatenate()([keras.layers.Reshape((-1,))(tensor) for tensor in inputs.values()])
model = keras.Model(inputs, {"risk": keras.layers.Dense(1, "sigmoid")(keras.layers.Dense(3, "tanh")(joined))})
[(features, labels, weights)] = out.dataset("train", batch_size=100)
model.compile("adam", "binary_crossentropy")
model.train_on_batch({name: features[name] for name in names}, {"risk": labels})
out.export(model, "export")
