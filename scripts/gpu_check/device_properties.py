"""Writes the properties of gpu(0) as cuDNN's JSON, from which cuDNN can plan for that GPU on a machine without one."""

import ctypes
import json
import os
import sys
from ctypes import byref, c_int32, c_int64, c_void_p
from pathlib import Path

import hetu as ht

# From cudnn_graph.h.
BACKEND_DEVICEPROP_DESCRIPTOR = 38
ATTR_DEVICEPROP_DEVICE_ID = 2700
ATTR_DEVICEPROP_JSON_REPRESENTATION = 2702
TYPE_CHAR = 24
TYPE_INT32 = 23


def properties(device: int) -> str:
    installed = Path(ht.__file__).with_name("lib") / "libhetu_cuda.so"
    # Lookups through the plugin reach the very cuDNN that Hetu uses.
    plugin = ctypes.CDLL(os.environ.get("HETU_CUDA_PLUGIN") or str(installed))

    def call(action: str, *arguments: object) -> None:
        if status := getattr(plugin, f"cudnnBackend{action}")(*arguments):
            sys.exit(f"cudnnBackend{action} returned the status {status}")

    descriptor, size = c_void_p(), c_int64()
    call("CreateDescriptor", BACKEND_DEVICEPROP_DESCRIPTOR, byref(descriptor))
    call("SetAttribute", descriptor, ATTR_DEVICEPROP_DEVICE_ID, TYPE_INT32, c_int64(1), byref(c_int32(device)))
    call("Finalize", descriptor)
    call("GetAttribute", descriptor, ATTR_DEVICEPROP_JSON_REPRESENTATION, TYPE_CHAR, c_int64(0), byref(size), None)
    text = ctypes.create_string_buffer(size.value + 1)
    call("GetAttribute", descriptor, ATTR_DEVICEPROP_JSON_REPRESENTATION, TYPE_CHAR, size, byref(size), text)
    call("DestroyDescriptor", descriptor)
    return text.value.decode()


def main() -> None:
    ht.empty([1], ht.gpu(0))  # Without a GPU, this names the reason.
    line = json.dumps(json.loads(properties(0)))
    Path(sys.argv[1]).write_text(line + "\n")
    print(line)


if __name__ == "__main__":
    main()
