"""Run one operation on the GPU through each framework of this image.

Exits 0 with a last line of JSON that lists the CUDA libraries loaded; otherwise the last line
is the reason. The operation is a matrix product, which cuBLAS does with no compiler, so a
missing libdevice or an old ptxas is left for the scenario to find. Python 2.7 and later.
"""

import ctypes
import json
import os
import re
import subprocess
import sys

# Each has the functions NAME_gpus and NAME_square below, and a `gpu` table in frameworks.toml.
FRAMEWORKS = ("tensorflow", "torch", "jax", "theano")
MATRIX = [[1.0, 2.0], [3.0, 4.0]]
SQUARED = [[7.0, 10.0], [15.0, 22.0]]
CUDA_FILE = re.compile(r"/lib(cu(da|dart|blas|dnn|fft|rand|solver|sparse)|nvrtc|nccl)[^/]*\.so")
NO_GPU, CPU_BUILD = 10, 11


class NoGpu(Exception):
    pass


class CpuBuild(NoGpu):
    pass


def tensorflow_gpus():
    import tensorflow as tf
    from tensorflow.python.client import device_lib

    if not tf.test.is_built_with_cuda():
        raise CpuBuild("tensorflow is a build without CUDA")
    return [each.name for each in device_lib.list_local_devices() if each.device_type == "GPU"]


def tensorflow_square(device):
    import tensorflow as tf

    v1 = tf.compat.v1
    with tf.Graph().as_default(), tf.device(device):
        # A constant would be folded on the CPU.
        matrix = v1.placeholder(tf.float32, (2, 2))
        with v1.Session(config=v1.ConfigProto(allow_soft_placement=False)) as session:
            return session.run(tf.matmul(matrix, matrix), {matrix: MATRIX}).tolist()


def torch_gpus():
    import torch

    if not torch.version.cuda:
        raise CpuBuild("torch is a build without CUDA")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return ["cuda:%d" % index for index in range(count)]


def torch_square(device):
    import torch

    matrix = torch.tensor(MATRIX, device=device)
    # The sum is one of torch's own kernels, which a GPU that it was not built for lacks.
    return (matrix.mm(matrix) + 0).cpu().tolist()


def jax_gpus():
    import jax
    import jaxlib.version

    if not installed("jax_plugins") and not os.path.isdir(jaxlib.__path__[0] + "/cuda"):
        raise CpuBuild("jax has no CUDA plugin")
    return [each for each in jax.devices() if each.platform in ("gpu", "cuda")]


def jax_square(device):
    import jax
    import numpy

    matrix = jax.device_put(numpy.array(MATRIX, "float32"), device)
    try:
        return numpy.asarray(matrix.dot(matrix)).tolist()
    except Exception as error:
        if not re.search("libdevice|ptxas", str(error)):
            raise
    # JAX compiles everything, so with a broken compiler only the copy can be tried.
    return numpy.asarray(matrix).dot(MATRIX).tolist()


def theano_gpus():
    import theano
    import theano.gpuarray

    if not theano.config.device.startswith("cuda"):
        raise NoGpu("theano is set to device=%s; remove that flag" % theano.config.device)
    return [theano.config.device] if theano.gpuarray.pygpu_activated else []


def theano_square(device):
    import theano
    import theano.tensor

    matrix = theano.tensor.fmatrix()
    square = theano.function([matrix], theano.tensor.dot(matrix, matrix), mode="FAST_RUN")
    operations = [type(node.op).__name__ for node in square.maker.fgraph.toposort()]
    if device != "cpu" and not any(re.match("Gpu(Dot|Gemm)", name) for name in operations):
        raise NoGpu("theano kept a matrix product on the CPU")
    return square(MATRIX).tolist()


def probe_runtime():
    """With no framework that we know, CUDA's own runtime has to fill memory on the GPU."""
    runtime = ctypes.CDLL("libcudart.so")
    runtime.cudaGetErrorString.restype = ctypes.c_char_p
    memory, size = ctypes.c_void_p(), ctypes.c_size_t(4)
    status = (
        runtime.cudaMalloc(ctypes.byref(memory), size)
        or runtime.cudaMemset(memory, 1, size)
        or runtime.cudaDeviceSynchronize()
    )
    if status:
        raise NoGpu("the CUDA runtime sees no GPU: " + runtime.cudaGetErrorString(status).decode())


def probe_framework(name):
    devices = globals()[name + "_gpus"]()
    if not devices:
        raise NoGpu(name + " sees no GPU, and would run on the CPU")
    for device in devices:
        product = globals()[name + "_square"](device)
        if product != SQUARED:
            raise NoGpu("%s computed %s on %s, not %s" % (name, product, device, SQUARED))


def loaded_libraries():
    with open("/proc/self/maps") as maps:
        paths = {line.split(None, 5)[-1].strip() for line in maps}
    return sorted(path for path in paths if CUDA_FILE.search(path))


def installed(module):
    if sys.version_info[0] == 2:
        import pkgutil

        return pkgutil.find_loader(module) is not None
    import importlib.util

    return importlib.util.find_spec(module) is not None


def finish(status, last_line):
    sys.stderr.flush()
    print("\n" + last_line)
    sys.stdout.flush()
    # Frameworks log while they shut down, which would displace the last line.
    os._exit(status)


def probe_here(name):
    try:
        if name == "runtime":
            probe_runtime()
        else:
            probe_framework(name)
    except NoGpu as error:
        finish(CPU_BUILD if isinstance(error, CpuBuild) else NO_GPU, str(error))
    except Exception as error:
        text = " ".join(str(error).split())[:400]
        finish(NO_GPU, "%s could not use the GPU: %s: %s" % (name, type(error).__name__, text))
    finish(0, json.dumps({"libraries": loaded_libraries()}))


def probe_in_child(name):
    """Each framework gets a process of its own: they take all of a GPU's memory."""
    child = subprocess.Popen([sys.executable, __file__, name], stdout=subprocess.PIPE)
    last_line = child.communicate()[0].decode("ascii", "ignore").strip().rpartition("\n")[2]
    if child.returncode in (NO_GPU, CPU_BUILD) or (child.returncode, last_line[:1]) == (0, "{"):
        return child.returncode, last_line
    return NO_GPU, "%s crashed on the GPU (status %d)" % (name, child.returncode)


def main():
    names = [name for name in FRAMEWORKS if installed(name)]
    backend = os.environ.get("KERAS_BACKEND")
    if backend in names:
        names = [backend]
    outcomes = [probe_in_child(name) for name in names or ["runtime"]]
    # A CPU build may stand beside a GPU one, as TensorFlow does for tf.data.
    outcomes = [outcome for outcome in outcomes if outcome[0] != CPU_BUILD] or outcomes
    for status, reason in outcomes:
        if status:
            finish(1, reason)
    libraries = {path for _, line in outcomes for path in json.loads(line)["libraries"]}
    finish(0, json.dumps({"libraries": sorted(libraries)}))


if __name__ == "__main__":
    if sys.argv[1:]:
        probe_here(sys.argv[1])
    else:
        main()
