// The types of the libraries that `tilelang-ascend export` writes. Several libraries can share them.
#ifndef TLA_TENSOR_H
#define TLA_TENSOR_H

#include <stdbool.h>
#include <stdint.h>

#define TLA_MOST_AXES 8

typedef enum {
    TLA_BOOL = 1,
    TLA_INT8,
    TLA_INT16,
    TLA_INT32,
    TLA_INT64,
    TLA_UINT8,
    TLA_UINT16,
    TLA_UINT32,
    TLA_UINT64,
    TLA_FLOAT16,
    TLA_BFLOAT16,
    TLA_FLOAT32,
    TLA_FLOAT64,
    TLA_FLOAT8_E4M3FN,
    TLA_FLOAT8_E5M2
} tla_dtype;

typedef struct {
    void *data;  // in the current device's memory
    tla_dtype dtype;
    int rank;
    int64_t shape[TLA_MOST_AXES];
    bool has_strides;                // false for a contiguous tensor
    int64_t strides[TLA_MOST_AXES];  // in elements
} tla_tensor;

// What a function returns. Any other value is the code of the call of CANN's runtime that failed.
enum { TLA_OK = 0, TLA_BAD_ARGUMENTS = -1, TLA_WRONG_CHIP = -2, TLA_NO_HOST_MEMORY = -3 };

#endif
