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

# The index and its shards, by path.
VERSION_2 = {
    "job": safetensors(
        '{"__metadata__":{"checksum":"15848233451197228144","format":"hetu-checkpoint","shards":"4fde1f2fd3733bed'
        '","shards_checksum":"3438813758515308793","user.step":"2","user_checksum":"17211395981109490335","versio'
        'n":"2","workers":"2"},"index":{"data_offsets":[0,891],"dtype":"U8","shape":[891]}}      ',
        "1400000000000000686574752f626174636865732e64656661756c74050000000000000000000000000000000100000000000000"
        "00000000000000000000000000000000a5cd54fb87eebb8f1400000000000000686574752f6f7074696d697a65722e7374657073"
        "0100000000000000000000000000000001000000000000000000000000000000010000000000000037efc6bb824fe92f10000000"
        "00000000686574752f72616e646f6d5f737465700100000000000000000000000000000001000000000000000000000000000000"
        "000000000000000037efc6b3824fe92f0f00000000000000686574752f7363686564756c652e3001000000000000000100000000"
        "0000000500000000000000010000000000000000000000000000000100000000000000825095c4497a29da000000000000000005"
        "000000000000000900000000000000686574752f7365656405000000000000000000000000000000010000000000000000000000"
        "00000000000000000000000037efc6b3824fe92f0d00000000000000686574752f772e6164616d2e6d0000000000000000020000"
        "000000000002000000000000000200000000000000020000000000000000000000000000000000000000000000d94a0e561d444b"
        "5d0000000000000000000000000000000002000000000000000100000000000000010000000000000001000000000000000dde71"
        "e52a83f36c00000000000000000100000000000000020000000000000001000000000000000d00000000000000686574752f772e"
        "6164616d2e7600000000000000000200000000000000020000000000000002000000000000000200000000000000000000000000"
        "000000000000000000004746ca7015506d7800000000000000000000000000000000020000000000000001000000000000000100"
        "00000000000001000000000000007e67d570fca03669000000000000000001000000000000000200000000000000010000000000"
        "00000100000000000000770000000000000000020000000000000002000000000000000200000000000000020000000000000000"
        "000000000000000000000000000000daee90e6fad0b9f10000000000000000000000000000000002000000000000000100000000"
        "00000001000000000000000100000000000000039dbeeae5d615f900000000000000000100000000000000020000000000000001"
        "00000000000000",
    ),
    "job.shards/4fde1f2fd3733bed/0.safetensors": safetensors(
        '{"__metadata__":{"format":"hetu-shard"},"hetu/batches.default":{"data_offsets":[0,8],"dtype":"I64","shap'
        'e":[]},"hetu/random_step":{"data_offsets":[8,16],"dtype":"F64","shape":[]},"hetu/seed":{"data_offsets":['
        '16,24],"dtype":"I64","shape":[]},"hetu/w.adam.m":{"data_offsets":[24,32],"dtype":"F32","shape":[2,1]},"h'
        'etu/w.adam.v":{"data_offsets":[32,40],"dtype":"F32","shape":[2,1]},"w":{"data_offsets":[40,48],"dtype":"'
        'F32","shape":[2,1]}}    ',
        "020000000000000000000000000000000000000000000000c3f5884053b8de40be79ea3f190b85403af36c3f96753440",
    ),
    "job.shards/4fde1f2fd3733bed/1.safetensors": safetensors(
        '{"__metadata__":{"format":"hetu-shard"},"hetu/optimizer.steps":{"data_offsets":[0,8],"dtype":"F64","shap'
        'e":[]},"hetu/schedule.0":{"data_offsets":[8,48],"dtype":"F64","shape":[5]},"hetu/w.adam.m":{"data_offset'
        's":[48,56],"dtype":"F32","shape":[2,1]},"hetu/w.adam.v":{"data_offsets":[56,64],"dtype":"F32","shape":[2'
        ',1]},"w":{"data_offsets":[64,72],"dtype":"F32","shape":[2,1]}}  ',
        "00000000000000409a9999999999b93f0000000000000000000000000000000000000000000000000000000000000000ba1e4540"
        "48e1aa4016da723f33b20c4032c304c00c2d7440",
    ),
}

VERSION_3 = {
    "step-00000001.safetensors": safetensors(
        '{"__metadata__":{"checksum":"3160341002309756547","format":"hetu-checkpoint","id":"13c681512846a6a1","versio'
        'n":"1"},"fixed":{"data_offsets":[0,4160],"dtype":"F32","shape":[520,2]},"hetu/learning_rate.0":{"data_offset'
        's":[4160,4232],"dtype":"F64","shape":[9]},"hetu/optimizer.steps":{"data_offsets":[4232,4240],"dtype":"F64","'
        'shape":[]},"hetu/random_step":{"data_offsets":[4240,4248],"dtype":"F64","shape":[]},"hetu/seed":{"data_offse'
        'ts":[4248,4256],"dtype":"I64","shape":[]},"hetu/weight.step":{"data_offsets":[4256,4264],"dtype":"I64","shap'
        'e":[]},"hetu/weight.usage":{"data_offsets":[4160,4160],"dtype":"I32","shape":[0,2]},"hetu/weight.waiting.key'
        's":{"data_offsets":[4264,4288],"dtype":"I64","shape":[3]},"hetu/weight.waiting.usage":{"data_offsets":[4288,'
        '4312],"dtype":"I32","shape":[3,2]},"weight":{"data_offsets":[4160,4160],"dtype":"F32","shape":[0,2]},"weight'
        '.keys":{"data_offsets":[0,0],"dtype":"I64","shape":[0]}}                                ',
        "000000bf000000bf000000bf000000bf"
        + "0" * 8278
        + "bf000000bf000000000000f0bf000000000000f03f000000000000e03f00000000000000000000000000000000000000000000000000"
        "000000000000000000000000000000000000000000e03f000000000000f03f0000000000000000000000000000000001000000000000"
        "00ffffffffffffffff00000000000000000100000000000000010000000100000001000000010000000100000001000000",
    ),
    "step-00000002.safetensors": safetensors(
        '{"__metadata__":{"checksum":"3754726913469029413","format":"hetu-checkpoint","id":"3065f8fc69f1ffa9","parent'
        '":"step-00000001.safetensors","parent_id":"13c681512846a6a1","version":"3"},"hetu/delta/fixed":{"data_offset'
        's":[144,168],"dtype":"F32","shape":[3,2]},"hetu/delta/hetu/weight.usage":{"data_offsets":[168,184],"dtype":"'
        'I32","shape":[2,2]},"hetu/delta/hetu/weight.waiting.keys":{"data_offsets":[0,8],"dtype":"I64","shape":[1]},"'
        'hetu/delta/hetu/weight.waiting.usage":{"data_offsets":[184,192],"dtype":"I32","shape":[1,2]},"hetu/delta/wei'
        'ght":{"data_offsets":[192,208],"dtype":"F32","shape":[2,2]},"hetu/delta/weight.keys":{"data_offsets":[8,24],'
        '"dtype":"I64","shape":[2]},"hetu/delta_ids/fixed":{"data_offsets":[208,220],"dtype":"I32","shape":[3]},"hetu'
        '/delta_keys/hetu/weight.usage":{"data_offsets":[220,231],"dtype":"U8","shape":[11]},"hetu/delta_keys/hetu/we'
        'ight.waiting.usage":{"data_offsets":[231,255],"dtype":"U8","shape":[24]},"hetu/delta_keys/weight":{"data_off'
        'sets":[255,266],"dtype":"U8","shape":[11]},"hetu/learning_rate.0":{"data_offsets":[24,96],"dtype":"F64","sha'
        'pe":[9]},"hetu/optimizer.steps":{"data_offsets":[96,104],"dtype":"F64","shape":[]},"hetu/random_step":{"data'
        '_offsets":[104,112],"dtype":"F64","shape":[]},"hetu/removed/hetu/weight.waiting.keys":{"data_offsets":[112,1'
        '28],"dtype":"I64","shape":[2]},"hetu/removed/weight.keys":{"data_offsets":[0,0],"dtype":"I64","shape":[0]},"'
        'hetu/seed":{"data_offsets":[128,136],"dtype":"I64","shape":[]},"hetu/weight.step":{"data_offsets":[136,144],'
        '"dtype":"I64","shape":[]}}                                                      ',
        "0200000000000000ffffffffffffffff0100000000000000000000000000f0bf000000000000f03f000000000000e03f000000000000"
        "00000000000000000000000000000000000000000000000000000000000000000000000000000000e03f000000000000004000000000"
        "00000000ffffffffffffffff010000000000000000000000000000000200000000000000000080bf000080bf000000bf000000bf0000"
        "80bf000080bf02000000020000000200000002000000020000000100000079448ebfec924dbfb8997c3ec9ff9cbf0100000002000000"
        "070200007765696768742e6b657973686574752f7765696768742e77616974696e672e6b6579737765696768742e6b657973",
    ),
    "step-00000003.safetensors": safetensors(
        '{"__metadata__":{"checksum":"2804021840459991895","format":"hetu-checkpoint","id":"49444748b6ecc3d6","parent'
        '":"step-00000002.safetensors","parent_id":"3065f8fc69f1ffa9","version":"3"},"hetu/delta/fixed":{"data_offset'
        's":[144,168],"dtype":"F32","shape":[3,2]},"hetu/delta/hetu/weight.usage":{"data_offsets":[168,184],"dtype":"'
        'I32","shape":[2,2]},"hetu/delta/hetu/weight.waiting.keys":{"data_offsets":[0,8],"dtype":"I64","shape":[1]},"'
        'hetu/delta/hetu/weight.waiting.usage":{"data_offsets":[184,192],"dtype":"I32","shape":[1,2]},"hetu/delta/wei'
        'ght":{"data_offsets":[192,208],"dtype":"F32","shape":[2,2]},"hetu/delta/weight.keys":{"data_offsets":[8,24],'
        '"dtype":"I64","shape":[2]},"hetu/delta_ids/fixed":{"data_offsets":[208,220],"dtype":"I32","shape":[3]},"hetu'
        '/delta_keys/hetu/weight.usage":{"data_offsets":[220,231],"dtype":"U8","shape":[11]},"hetu/delta_keys/hetu/we'
        'ight.waiting.usage":{"data_offsets":[231,255],"dtype":"U8","shape":[24]},"hetu/delta_keys/weight":{"data_off'
        'sets":[255,266],"dtype":"U8","shape":[11]},"hetu/learning_rate.0":{"data_offsets":[24,96],"dtype":"F64","sha'
        'pe":[9]},"hetu/optimizer.steps":{"data_offsets":[96,104],"dtype":"F64","shape":[]},"hetu/random_step":{"data'
        '_offsets":[104,112],"dtype":"F64","shape":[]},"hetu/removed/hetu/weight.waiting.keys":{"data_offsets":[112,1'
        '28],"dtype":"I64","shape":[2]},"hetu/removed/weight.keys":{"data_offsets":[0,0],"dtype":"I64","shape":[0]},"'
        'hetu/seed":{"data_offsets":[128,136],"dtype":"I64","shape":[]},"hetu/weight.step":{"data_offsets":[136,144],'
        '"dtype":"I64","shape":[]}}                                                      ',
        "0300000000000000ffffffffffffffff0200000000000000000000000000f0bf000000000000f03f000000000000e03f000000000000"
        "00000000000000000000000000000000000000000000000000000000000000000000000000000000e03f000000000000084000000000"
        "000000000200000000000000000000000000000000000000000000000300000000000000000080bf000080bf000000bf000000bf0000"
        "c0bf0000c0bf0300000003000000030000000200000003000000010000007944cebf76c9a6bff4a7e1be208e623d0200000003000000"
        "070200007765696768742e6b657973686574752f7765696768742e77616974696e672e6b6579737765696768742e6b657973",
    ),
}

INT8_MODEL = safetensors(
    '{"__metadata__":{"checksum":"7684658512840083279","format":"hetu-model","version":"2"},"hetu/graph":{"data_o'
    'ffsets":[32,466],"dtype":"U8","shape":[434]},"hetu/random_step":{"data_offsets":[0,8],"dtype":"F64","shape":'
    '[]},"hetu/seed":{"data_offsets":[8,16],"dtype":"I64","shape":[]},"weight":{"data_offsets":[466,472],"dtype":'
    '"I8","shape":[2,3]},"weight.keys":{"data_offsets":[16,32],"dtype":"I64","shape":[2]}}                       '
    "        ",
    "0000000000000000613c3f2f5bc6e66eb19d6a7778a95d4f157d60a0c8a8eef07b22696e70757473223a5b305d2c226f757470757473"
    "223a5b335d2c227265636f726473223a5b7b2261747472696275746573223a7b226474797065223a2d317d2c226e616d65223a227374"
    "72696e6773222c226f70223a22696e707574227d2c7b22696e70757473223a5b305d2c226f70223a22686173685f737472696e677322"
    "7d2c7b2261747472696275746573223a7b22646973747269627574696f6e223a312c226474797065223a382c226d61785f616765223a"
    "352c226d696e5f636f756e74223a312c226f6666736574223a302e302c22726f6c65223a312c227363616c65223a302e30312c227368"
    "617065223a5b323134373438333634312c335d7d2c226e616d65223a22776569676874222c226f70223a2264796e616d69635f746162"
    "6c65222c2272616e646f6d223a302c22737461746573223a5b22776569676874225d7d2c7b2261747472696275746573223a7b22696e"
    "74385f726f7773223a312c22706164646564223a302c2270616464696e67223a307d2c22696e70757473223a5b322c315d2c226f7022"
    "3a22656d62656464696e675f6c6f6f6b7570227d5d2c2276657273696f6e223a327d3694e96c36e1",
)
