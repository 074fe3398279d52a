// What the launcher that Triton-Ascend generates takes from PyTorch and from msprof. It never profiles here.
#include <Python.h>
#include <sys/syscall.h>

#include <string>
#include <vector>

#include "runtime/runtime/rt.h"

namespace at {
enum { kPrivateUse1, kByte };

struct TensorOptions {
  TensorOptions device(int) { return *this; }
  TensorOptions dtype(int) { return *this; }
};

// Never freed, as a caching allocator would keep it until the stream is done with it.
struct Tensor {
  void *address;
  Tensor storage() { return *this; }
  const void *data() { return address; }
};

inline Tensor empty(uint64_t size, TensorOptions) {
  Tensor tensor{};
  rtMalloc(&tensor.address, size, RT_MEMORY_HBM, 0);
  return tensor;
}
}  // namespace at

namespace at_npu::native {
struct OpCommand {
  OpCommand &Name(const char *) { return *this; }
  template <typename Handler>
  OpCommand &SetCustomHandler(Handler handler) { return handler(), *this; }
  void Run() {}
};
}  // namespace at_npu::native

enum {
  MSPROF_REPORT_NODE_LEVEL, MSPROF_REPORT_NODE_LAUNCH_TYPE, MSPROF_REPORT_NODE_BASIC_INFO_TYPE,
  MSPROF_REPORT_NODE_CONTEXT_ID_INFO_TYPE, MSPROF_REPORT_NODE_TENSOR_INFO_TYPE,
  MSPROF_GE_TASK_TYPE_AIV, MSPROF_GE_TASK_TYPE_AI_CORE, MSPROF_GE_TENSOR_TYPE_INPUT, MSPROF_GE_TENSOR_TYPE_OUTPUT,
  MSPROF_GE_TENSOR_DATA_NUM, MSPROF_GE_TENSOR_DATA_SHAPE_LEN, MSPROF_ADDTIONAL_INFO_DATA_LENGTH,
};

struct MsprofRecord {
  uint64_t level, magicNumber, type, threadId, reserve, beginTime, endTime, itemId, timeStamp, profSwitch;
  uint64_t opName, opType, taskType, blockDim, ctxIdNum, ctxIds[1], tensorNum;
  struct { int tensorType, format, dataType, shape[16]; } tensorData[16];
};
using MsprofApi = MsprofRecord;
using MsprofCommandHandle = MsprofRecord;
using MsprofContextIdInfo = MsprofRecord;
using MsprofTensorInfo = MsprofRecord;
struct MsprofCompactInfo : MsprofRecord { struct { MsprofRecord nodeBasicInfo; } data; };
struct MsprofAdditionalInfo : MsprofRecord { char data[sizeof(MsprofRecord)]; };

extern "C" {
int MsprofReportApi(unsigned, const MsprofApi *) { return 0; }
unsigned long MsprofSysCycleTime() { return 0; }
int MsprofRegisterCallback(unsigned, int (*)(unsigned, void *, unsigned)) { return 0; }
}
inline uint64_t MsprofGetHashId(const char *, size_t) { return 0; }
inline void MsprofReportCompactInfo(int, void *, size_t) {}
inline void MsprofReportAdditionalInfo(int, void *, size_t) {}
