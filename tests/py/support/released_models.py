"""A small file of each released format of models and programs, byte for byte as that release wrote it."""

import base64
import zlib


def unpacked(text):
    return zlib.decompress(base64.b64decode(text))


MODEL_1 = unpacked(
    "eNqdV71vI0UUtwQSBRIVEh132npsdma/vMlxuQp03TWRkCJrNd4d20v2i9nZOLkoSNdwBQUVBdW1EAnRIYEOcQ3NKQ0dDRIVtCn4A3izX951JraD"
    "JWt3dmZ+895vfu+9mSdvDsrfueZ5MRM0oIJ6nrZ3rvkL5h/nRaztadiwLaxjyxy7hoUtZ2y7WEPaLOUxFdC/YKIYxmnAIvh6wngepomcpl0gbRrS"
    "XMKVwOlsljMB7SNiIoNMkBaIs4zB2I8MAnPzBZWtIzKBmRL1Azl9BFbFo1iBYhBk6ndCOVGgmDoyxzugzDnNFor5QA8ipmt0IA7HXQTDclqQNBNh"
    "HD5lfJQLlqmo0VHPGNvsQLUwnCZBGnsSQwExRtjejpH7NGK3k2uOkWXvQEsHRsWuZSPb3AWGsUBFruS2M/2x2pfl7X7YJhpvEAki6yAqL8Y6cu1t"
    "ICUTismujbC+hYOKRV4kSZjMIRRpoiJDNxHG5C5IJ5SrgDBBmGwJnaVqItER6H0zExf371dZ5fqgeb5VvQy+vbr65dXV1YeffFHsm5OPX17Tl9Z3"
    "4anzWny//8Nf+YPHbz+w3/nzJ+f5ly/sf55//vOTr178+Mc3z/an791Dv4nXxvX799Czf3+3Pp3NDhbwv7y8fDgYvDo4PPz60WCwePTuXn6AjTfk"
    "89fj2d8Pz7UwyYo6rjCYnRaibmMHyTQEH4kLHZz5KQ9kx7lGheDhtBCsis/K0yEGThIaS6dPweUUIq9Chzy3w5yzHefoYEsaVS9rAquRlg0SbG5I"
    "pzAWRgpawhxB70Rid/yWginHB+ld1+2sWql708rViMn/XqGsFZsWKAco8OV3mT0At8yp+kjHSIvTmCVCVjB9ZMEqLSMGMpHVcDKlwl94iaxlUfiU"
    "Clm7bjjVD0xVjCmsOmYs8zKeTqUBTs8Cu90RnmYgSYCsMjoMVQCFSVDtpIxYMI2LbrN0+QiX8s5FWrYcoluO5Zq64bjEcaFC3fgy6RqEJ604A3aq"
    "EImfJrBwIkpyUdv0ZiHPRWn1CmzcgM05Axq51tOj2y4163c4TQcAL/pduLWPRTnTbqeoYaGmaLgLD10Oh5tJHG5m0bnJ4soFo3UhCbx137GJWhfz"
    "YrrW2Yo1/6ygXOU/PWWrHCeFV+ujt8et6jgLCp9VYt4UrU2QStATGhWs3P2LGmVWRNGaoXDwaDlYLsKIbVSSsVVJuBVLxPK8v1hZvuq0tnEZfIdl"
    "aBBsxCJbsQAMNqHBi4s1igik8p4SVjStzGk5TBOWR+GxisZapGAOiH1eVmej55ODiIVIN9XBATYIISVWRDZpXR4hIQUX8RRO7lI2IwgicFPv/Ku2"
    "hTAb6m1053BFCArlHkeEs3mdKiLu1QcjiaAtWThfCC9gPj1r5LRip8HOKAfzIHd4c54WmUrxvl8Au5BfYIfhngGXFyzx3OqdlO8utPwozMr8ru1Z"
    "o6pChJG8oEhnHNSztXVpjziorUGS2i2GHxFbhp58kOoBm9yQXzMtD5dNeWuvAb1ao7whrJ9w1w+rqtO86miuuFEprkeTi8nFf8xAeZs="
)

PERSISTABLES_1 = unpacked(
    "eNp1j00KwjAQhXsUmXWU/Em0G7vyEqWEmKZUpFaaqSKl4FE9itMWd/o2j+G9b4Z5J4sGsLYJ6EqHzlpIB/B18JfYN5CCkHuttDFbJZThxuykBgZV"
    "2zUOKa4D9uuIDs9+tkDhPXTx3F4nGEbqess3J8unxfOJtqpiwAhpzpkuGJT4vAVqH5UkOtZumnJRfNnHT1YzIf/CkhE+rhYlyetAb2bk2Qd1UUYJ"
)

PROGRAM_1 = unpacked(
    "eNrNVNtugzAM/ZUqz23FetvaX0FVFEgoaCGJgtNtqvj32SkM2nUXTZq2N9/O8bExObHC+loA201YqSDMnLcHL2o2nbCj8k1lDabu0MtLlT82oUZ3"
    "uXpYb9fb+80G4z1gNzkxNFwZrcq4AA2aabLHIhug99fke5VbL6N/YgLAV1kA1USohBen0EpaLDSiJps9kyDryIzUDJMfI6mD1b3ZlCKG08V0crcf"
    "sxY5T+ZPPBnIj8JXIkNo5B9NQdC3Kml/JuBG9+w73VH4cugupLwuWA1Zr3RgbWw02rIJWhPk1uRjpSDOs6RDBVE7gZ9YgfKYAh8Uheg6sD6L4C7Y"
    "gHUcr0BWytBNFUI3FNdKeFOZA/fITwc1p27S8tpKpbnAUxOHEY9RSvJcV64LtWPtuH2UBrX7RP616F7Ipeo+elN2+25f2Zf7yv7jvvBe/mZfv9+S"
    "OAqcvXtJLl6L7l9M0xk+X4tYqa2A5YLtOxzgmzb6eGe5MWU9R5XQb7N9BdJomsg="
)
