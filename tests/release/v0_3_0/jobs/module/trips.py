import tensorflow as tf
import tensorflow_transform as tft
import trip_gaps

import tftflow


def preprocessing_fn(inputs, custom_config):
    words = tf.strings.split(inputs["remark"]).to_sparse()
    return {
        "miles_z": tft.scale_to_z_score(inputs["miles"]),
        "miles_bucket": tft.bucketize(inputs["miles"], custom_config["buckets"]),
        "fare_unit": tft.scale_to_0_1(trip_gaps.filled(inputs["fare"])),
        "rate_z": tft.scale_to_z_score(trip_gaps.filled(inputs["rate"])),
        "company_id": tft.compute_and_apply_vocabulary(inputs["company"], num_oov_buckets=1, vocab_filename="company"),
        "word_ids": tft.hash_strings(words, 8),
        "tipped": inputs["tipped"],
    }


class Scaled(tftflow.Preprocessor):
    def __init__(self, factor):
        self.factor = factor

    def preprocessing_fn(self, inputs):
        return {"miles": inputs["miles"] * self.factor}
