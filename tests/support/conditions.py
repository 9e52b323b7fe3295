"""What a command's process can be put under before it begins, as `prepare=`."""

import ctypes
import os
import resource
from functools import partial

_CAPABILITIES_VERSION_3 = 0x20080522


def open_files(most):
    return partial(resource.setrlimit, resource.RLIMIT_NOFILE, (most, most))


def file_size(most):
    return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (most, most))


def memory(most):
    return partial(resource.setrlimit, resource.RLIMIT_DATA, (most, most))


def typed(text):
    return partial(_fill_standard_input, text)


def no_privileges():
    """Root may write anywhere, until it gives up its capabilities."""
    if os.geteuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION_3, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


def _fill_standard_input(text):
    reader, writer = os.pipe()
    os.write(writer, text.encode())
    os.close(writer)
    os.dup2(reader, 0)
