import numpy as np
import pytest

from earmark.dsp.sounds.template import decode_template, encode_template
from tests.support.sounds import create_template, generate_ding_dong


def test_decode_template_inverts_encoding_within_quantization():
    (segment,) = template = create_template(generate_ding_dong())

    (decoded,) = decode_template(encode_template(template))

    for decoded_field, field in zip(decoded, segment, strict=True):
        np.testing.assert_allclose(decoded_field, field, atol=0.026)


def test_decode_template_rejects_changed_byte():
    encoded = bytearray(encode_template(create_template(generate_ding_dong())))
    encoded[5] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        decode_template(bytes(encoded))
