/* The stand-in for libascendcl.so. */
#include "acl/acl.h"
#include "runtime/runtime/rt.h"

aclError aclInit(const char *config) { return ACL_SUCCESS; }
aclError aclFinalize(void) { return ACL_SUCCESS; }
aclError aclrtSetDevice(int32_t device) { return rtSetDevice(device); }
aclError aclrtResetDevice(int32_t device) { return rtDeviceReset(device); }
aclError aclrtCreateStream(aclrtStream *stream) { return rtStreamCreate(stream, 0); }
aclError aclrtDestroyStream(aclrtStream stream) { return rtStreamDestroy(stream); }
aclError aclrtSynchronizeStream(aclrtStream stream) { return rtStreamSynchronize(stream); }
aclError aclrtFree(void *address) { return rtFree(address); }

aclError aclrtMalloc(void **address, size_t size, aclrtMemMallocPolicy policy) {
  return rtMalloc(address, size, RT_MEMORY_DEFAULT, 0);
}

aclError aclrtMemcpy(void *to, size_t capacity, const void *from, size_t count, aclrtMemcpyKind kind) {
  return rtMemcpy(to, capacity, from, count, (rtMemcpyKind_t)kind);
}
