"""A small checkpoint of each released format version, byte for byte as that release wrote it."""


def safetensors(header, data):
    return len(header).to_bytes(8, "little") + header.encode() + bytes.fromhex(data)


VERSION_1 = safetensors(
    '{"__metadata__":{"checksum":"4174686175824102495","format":"hetu-checkpoint","version":"1"},"hetu/batches.defa'
    'ult":{"data_offsets":[0,8],"dtype":"I64","shape":[]},"hetu/optimizer.steps":{"data_offsets":[8,16],"dtype":"F6'
    '4","shape":[]},"hetu/random_step":{"data_offsets":[16,24],"dtype":"F64","shape":[]},"hetu/schedule.0":{"data_o'
    'ffsets":[24,64],"dtype":"F64","shape":[5]},"hetu/seed":{"data_offsets":[64,72],"dtype":"I64","shape":[]},"hetu'
    '/weight.adam.m":{"data_offsets":[72,84],"dtype":"F32","shape":[3]},"hetu/weight.adam.v":{"data_offsets":[84,96'
    '],"dtype":"F32","shape":[3]},"weight":{"data_offsets":[96,108],"dtype":"F32","shape":[3]}}',
    "0200000000000000000000000000004000000000000000409a9999999999993f00000000000000000000000000000000000000000000"
    "0000000000000000000007000000000000000000000000000000a47019420000000000000000cbc0ee420000803f000000c0cdf43640",
)
