// Takes the place of the driver's libcuda.so.1, as far as the real cuDNN needs it to build a plan: it compiles the
// plan's kernels for an H100, and is told that they were loaded. It refuses to start unless all of these exist.
namespace {

constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;

int hand_out(void** handle) {
  static char any = 0;
  *handle = &any;
  return kSuccess;
}

int describe(const char** text) {
  *text = "the emulator has no driver";
  return kSuccess;
}

}  // namespace

#define HETU_ANSWER(name, status) \
  int name() { return status; }

extern "C" {
int cuGetErrorName(int /*status*/, const char** text) { return describe(text); }
int cuGetErrorString(int /*status*/, const char** text) { return describe(text); }
int cuLibraryLoadData(void** library) { return hand_out(library); }
int cuLibraryGetKernel(void** kernel) { return hand_out(kernel); }
HETU_ANSWER(cuLibraryUnload, kSuccess)
HETU_ANSWER(cuKernelSetAttribute, kSuccess)
HETU_ANSWER(cuKernelGetAttribute, kStubLibrary)
HETU_ANSWER(cuLibraryLoadFromFile, kStubLibrary)
HETU_ANSWER(cuCtxGetCurrent, kStubLibrary)
HETU_ANSWER(cuCtxGetLimit, kStubLibrary)
HETU_ANSWER(cuCtxPopCurrent, kStubLibrary)
HETU_ANSWER(cuCtxPushCurrent, kStubLibrary)
HETU_ANSWER(cuStreamGetCtx, kStubLibrary)
HETU_ANSWER(cuDriverGetVersion, kStubLibrary)
HETU_ANSWER(cuDeviceGet, kStubLibrary)
HETU_ANSWER(cuDeviceGetCount, kStubLibrary)
HETU_ANSWER(cuLinkCreate, kStubLibrary)
HETU_ANSWER(cuLinkAddData, kStubLibrary)
HETU_ANSWER(cuLinkComplete, kStubLibrary)
HETU_ANSWER(cuLinkDestroy, kStubLibrary)
HETU_ANSWER(cuLaunchKernel, kStubLibrary)
HETU_ANSWER(cuLaunchKernelEx, kStubLibrary)
HETU_ANSWER(cuLaunchCooperativeKernel, kStubLibrary)
HETU_ANSWER(cuOccupancyMaxPotentialClusterSize, kStubLibrary)
}
