// Chooses a variant for a call, and launches it. ops.c includes this once, and then has the tables.
// It follows the Python launcher, but never allocates on the device, and so never copies a tensor.

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// From CANN's rt.h, whose place differs from release to release.
typedef struct {
    uint32_t magic, version;
    const void *data;
    uint64_t length;
} tla_device_binary;
int32_t rtGetSocVersion(char *name, uint32_t most);
int32_t rtGetDevice(int32_t *device);
int32_t rtDevBinaryRegister(const tla_device_binary *binary, void **handle);
int32_t rtDevBinaryUnRegister(void *handle);
int32_t rtFunctionRegister(void *handle, const void *stub, const char *name, const void *symbol, uint32_t mode);
int32_t rtGetC2cCtrlAddr(uint64_t *address, uint32_t *length);
int32_t rtKernelLaunch(const void *stub, uint32_t blocks, void *arguments, uint32_t size, void *l2, void *stream);

enum { TLA_MAGIC = 0x43554245, TLA_VECTOR_MAGIC = 0x41415246, TLA_MOST_BLOCKS = 65535, TLA_ALIGNMENT = 512 };

// A node of a size's expression.
typedef struct tla_size {
    enum { TLA_NUMBER, TLA_NAME, TLA_ADD, TLA_SUB, TLA_MUL, TLA_DIV, TLA_MOD, TLA_MIN, TLA_MAX } kind;
    int64_t value;  // the number, or the name's place among a plan's values
    const struct tla_size *left, *right;
} tla_size;

// One of the kernel's own arguments.
typedef struct {
    const char *text;
    enum { TLA_INPUT, TLA_OUTPUT, TLA_SCRATCH, TLA_INTEGER, TLA_REAL, TLA_SYMBOL } role;
    int argument;  // its place in a call, if the caller passes it
    int name;      // its place among a plan's values, if it is an integer or a symbol
    int field_bytes;
    tla_dtype dtype;
    int element_bytes;
    bool written;
    int rank;
    const tla_size *shape[TLA_MOST_AXES];
    const tla_size *strides[TLA_MOST_AXES];  // NULL if the tensor must be contiguous
} tla_parameter;

typedef struct {
    const char *chip, *symbol;
    const unsigned char *binary;
    uint64_t binary_bytes;
    bool is_vector, has_ffts;
    const tla_size *blocks, *workspace_bytes;
    int count;
    const tla_parameter *parameters;
} tla_variant;

typedef union {
    const tla_tensor *input;
    tla_tensor *output;
    int64_t integer;
    double real;
} tla_argument;

typedef struct {
    const tla_variant *variant;
    int64_t values[TLA_MOST_NAMES];
    bool is_known[TLA_MOST_NAMES];
    tla_tensor declared[TLA_MOST_PARAMETERS];
    int64_t bytes[TLA_MOST_PARAMETERS];    // from the first element to the end of the last
    int64_t offsets[TLA_MOST_PARAMETERS];  // of the scratch tensors, which follow the kernel's own workspace
    int64_t blocks, own_workspace_bytes, workspace_bytes;
} tla_plan;

// Errors

static _Thread_local char tla_message[2048];

// Adds to the message, and returns `code`.
__attribute__((format(printf, 2, 3))) static int tla_fail(int code, const char *format, ...) {
    size_t used = strlen(tla_message);
    va_list values;
    va_start(values, format);
    vsnprintf(tla_message + used, sizeof tla_message - used, format, values);
    va_end(values);
    return code;
}

static int tla_checked(const char *function, int32_t code) {
    return code ? tla_fail(code, "CANN's %s failed with code %" PRId32, function, code) : TLA_OK;
}

#define TLA_CALL(function, ...) tla_checked(#function, function(__VA_ARGS__))

static void tla_show_shape(const tla_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        tla_fail(0, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
}

// Sizes

// False if a name has no value yet, or on an overflow or a division by zero. Quotients round down.
static bool tla_evaluate(const tla_size *size, const tla_plan *plan, int64_t *result) {
    int64_t a, b;
    if (size->kind == TLA_NUMBER) return *result = size->value, true;
    if (size->kind == TLA_NAME) return *result = plan->values[size->value], plan->is_known[size->value];
    if (!tla_evaluate(size->left, plan, &a) || !tla_evaluate(size->right, plan, &b)) return false;
    switch (size->kind) {
        case TLA_ADD: return !__builtin_add_overflow(a, b, result);
        case TLA_SUB: return !__builtin_sub_overflow(a, b, result);
        case TLA_MUL: return !__builtin_mul_overflow(a, b, result);
        case TLA_MIN: return *result = a < b ? a : b, true;
        case TLA_MAX: return *result = a > b ? a : b, true;
        default: break;
    }
    if (b == 0 || (a == INT64_MIN && b == -1)) return false;
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = size->kind == TLA_DIV ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
    return true;
}

// A name in `size` that has no value yet, or -1.
static int tla_unknown(const tla_size *size, const tla_plan *plan) {
    if (size->kind == TLA_NUMBER) return -1;
    if (size->kind == TLA_NAME) return plan->is_known[size->value] ? -1 : (int)size->value;
    int name = tla_unknown(size->left, plan);
    return name >= 0 ? name : tla_unknown(size->right, plan);
}

static int64_t tla_size_with(const tla_size *size, tla_plan *plan, int name, int64_t value) {
    int64_t result;
    plan->values[name] = value;
    return tla_evaluate(size, plan, &result) ? result : INT64_MAX;
}

// Gives the one unknown name in `size` its value, if only one value makes the size equal `target`.
static bool tla_solve(const tla_size *size, int64_t target, tla_plan *plan) {
    int name = tla_unknown(size, plan);
    if (name < 0) return false;
    plan->is_known[name] = true;
    if (size->kind == TLA_NAME) return plan->values[name] = target, true;
    int64_t low = 0, high = INT64_C(1) << 40;
    while (low < high) {  // Sizes grow with their names.
        int64_t middle = (low + high) / 2;
        if (tla_size_with(size, plan, name, middle) < target) low = middle + 1;
        else high = middle;
    }
    bool is_only = tla_size_with(size, plan, name, low + 1) != target;
    return plan->is_known[name] = tla_size_with(size, plan, name, low) == target && is_only;
}

// Strides

// Whether the axis's stride makes any difference.
static bool tla_steps(const tla_tensor *tensor, int axis) {
    for (int other = 0; other < tensor->rank; other++)
        if (tensor->shape[other] <= 0) return false;
    return tensor->shape[axis] > 1;
}

static int64_t tla_stride(const tla_tensor *tensor, int axis) {
    if (tensor->has_strides) return tensor->strides[axis];
    uint64_t stride = 1;
    while (++axis < tensor->rank) stride *= (uint64_t)tensor->shape[axis];
    return (int64_t)stride;
}

// A stride that no argument decides is the least that keeps its axis clear of the axes after it.
static void tla_choose_strides(const tla_parameter *p, tla_plan *plan) {
    int64_t least = 1, extent, stride;
    for (int axis = p->rank - 1; p->strides[0] && axis >= 0; axis--) {
        tla_solve(p->strides[axis], least < INT32_MAX ? least : INT32_MAX, plan);
        if (!tla_evaluate(p->shape[axis], plan, &extent) || !tla_evaluate(p->strides[axis], plan, &stride)) return;
        if (__builtin_mul_overflow(extent, stride, &stride)) return;
        if (stride > least) least = stride;
    }
}

// Whether no two elements share memory, because each axis steps over all those with smaller strides.
static bool tla_is_spread(const tla_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t inside = 0, stride = tla_stride(tensor, axis);
        for (int other = 0; other < tensor->rank; other++)
            if (other != axis && tla_steps(tensor, other) && tla_stride(tensor, other) <= stride)
                inside += (tensor->shape[other] - 1) * tla_stride(tensor, other);
        if (tla_steps(tensor, axis) && stride <= inside) return false;
    }
    return true;
}

// How many bytes a tensor covers, if addresses that differ by a multiple of `period` count as one.
static int64_t tla_width(const tla_plan *plan, int position, int64_t period) {
    const tla_tensor *tensor = &plan->declared[position];
    int64_t element = plan->variant->parameters[position].element_bytes, width = element;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tla_steps(tensor, axis) && tla_stride(tensor, axis) * element % period)
            width += (tensor->shape[axis] - 1) * tla_stride(tensor, axis) * element;
    return width;
}

// Whether one tensor ends before the other starts, or they are different columns of the same rows.
static bool tla_lie_apart(const tla_plan *plan, int i, int j) {
    const tla_tensor *first = &plan->declared[i];
    int64_t distance = (int64_t)((uintptr_t)plan->declared[j].data - (uintptr_t)first->data);
    if (!plan->bytes[i] || !plan->bytes[j] || distance >= plan->bytes[i] || distance <= -plan->bytes[j]) return true;
    for (int axis = 0; axis < first->rank; axis++) {
        if (!tla_steps(first, axis) || !tla_stride(first, axis)) continue;
        int64_t period = tla_stride(first, axis) * plan->variant->parameters[i].element_bytes;
        int64_t shift = (distance % period + period) % period;
        if (tla_width(plan, i, period) <= shift && shift + tla_width(plan, j, period) <= period) return true;
    }
    return false;
}

// Choosing a variant

static int tla_check_form(const tla_parameter *p, const tla_tensor *given) {
    if (!given) return tla_fail(TLA_BAD_ARGUMENTS, "%s is NULL", p->text);
    if (given->dtype != p->dtype) return tla_fail(TLA_BAD_ARGUMENTS, "%s got another dtype", p->text);
    if (given->rank != p->rank) return tla_fail(TLA_BAD_ARGUMENTS, "%s got %d axes", p->text, given->rank);
    return TLA_OK;
}

static int tla_check_layout(const tla_parameter *p, const tla_tensor *given, const tla_tensor *declared) {
    if (memcmp(given->shape, declared->shape, (size_t)p->rank * sizeof(int64_t))) {
        tla_fail(0, "%s got the shape (", p->text);
        tla_show_shape(given);
        tla_fail(0, "), but needs (");
        tla_show_shape(declared);
        return tla_fail(TLA_BAD_ARGUMENTS, ")");
    }
    for (int axis = 0; axis < p->rank; axis++)
        if (tla_steps(given, axis) && tla_stride(given, axis) != tla_stride(declared, axis))
            return tla_fail(TLA_BAD_ARGUMENTS, "%s %s", p->text, p->strides[0] ? "got others" : "must be contiguous");
    if (p->written && !tla_is_spread(declared))
        return tla_fail(TLA_BAD_ARGUMENTS, "%s is written, but its elements share memory", p->text);
    return TLA_OK;
}

static bool tla_holds(const tla_parameter *p, int64_t value) {
    if (p->element_bytes == 8) return true;
    int64_t span = INT64_C(1) << (8 * p->element_bytes);
    int64_t least = p->dtype >= TLA_INT8 && p->dtype <= TLA_INT64 ? -span / 2 : 0;
    return least <= value && value < least + span;
}

static int tla_find_sizes(const tla_argument *arguments, tla_plan *plan) {
    const tla_parameter *first = plan->variant->parameters, *end = first + plan->variant->count;
    for (const tla_parameter *p = first; p < end; p++) {
        if (p->role == TLA_INPUT && tla_check_form(p, arguments[p->argument].input)) return TLA_BAD_ARGUMENTS;
        if (p->role != TLA_INTEGER) continue;
        int64_t value = plan->values[p->name] = arguments[p->argument].integer;
        plan->is_known[p->name] = true;
        if (!tla_holds(p, value)) return tla_fail(TLA_BAD_ARGUMENTS, "%s cannot hold %" PRId64, p->text, value);
    }
    for (bool learnt = true; learnt;) {
        learnt = false;
        for (const tla_parameter *p = first; p < end; p++)
            for (int axis = 0; p->role == TLA_INPUT && axis < p->rank; axis++) {
                const tla_tensor *given = arguments[p->argument].input;
                learnt |= tla_solve(p->shape[axis], given->shape[axis], plan);
                if (p->strides[0] && tla_steps(given, axis))
                    learnt |= tla_solve(p->strides[axis], tla_stride(given, axis), plan);
            }
    }
    for (const tla_parameter *p = first; p < end; p++) tla_choose_strides(p, plan);
    for (const tla_parameter *p = first; p < end; p++)
        if (p->role == TLA_SYMBOL && !(plan->is_known[p->name] && tla_holds(p, plan->values[p->name])))
            return tla_fail(TLA_BAD_ARGUMENTS, "the size %s does not follow from the arguments", p->text);
    return TLA_OK;
}

static bool tla_count(const tla_size *size, const tla_plan *plan, int64_t *result) {
    return tla_evaluate(size, plan, result) && 0 <= *result && *result <= INT32_MAX;
}

static bool tla_declare(tla_plan *plan, int position) {
    const tla_parameter *p = &plan->variant->parameters[position];
    tla_tensor *declared = &plan->declared[position];
    *declared = (tla_tensor){.dtype = p->dtype, .rank = p->rank, .has_strides = p->strides[0] != NULL};
    int64_t elements = 1, reach = 1, *bytes = &plan->bytes[position];
    for (int axis = 0; axis < p->rank; axis++) {
        if (!tla_count(p->shape[axis], plan, &declared->shape[axis])) return false;
        if (p->strides[0] && !tla_count(p->strides[axis], plan, &declared->strides[axis])) return false;
        if (__builtin_mul_overflow(elements, declared->shape[axis], &elements)) return false;
        if (__builtin_add_overflow(reach, (declared->shape[axis] - 1) * declared->strides[axis], &reach)) return false;
    }
    if (__builtin_mul_overflow(elements && p->strides[0] ? reach : elements, p->element_bytes, bytes)) return false;
    if (p->role != TLA_SCRATCH) return true;
    plan->offsets[position] = (plan->workspace_bytes + TLA_ALIGNMENT - 1) / TLA_ALIGNMENT * TLA_ALIGNMENT;
    return !__builtin_add_overflow(plan->offsets[position], *bytes, &plan->workspace_bytes);
}

static int tla_try(const tla_variant *variant, const tla_argument *arguments, tla_plan *plan) {
    plan->variant = variant;
    memset(plan->is_known, 0, sizeof plan->is_known);
    if (tla_find_sizes(arguments, plan)) return TLA_BAD_ARGUMENTS;
    if (!tla_evaluate(variant->blocks, plan, &plan->blocks) || plan->blocks > TLA_MOST_BLOCKS)
        return tla_fail(TLA_BAD_ARGUMENTS, "these sizes give no grid of at most %d blocks", TLA_MOST_BLOCKS);
    if (!tla_evaluate(variant->workspace_bytes, plan, &plan->own_workspace_bytes))
        return tla_fail(TLA_BAD_ARGUMENTS, "these sizes give no size for the workspace");
    plan->workspace_bytes = plan->own_workspace_bytes > 0 ? plan->own_workspace_bytes : 0;
    for (int i = 0; i < variant->count; i++) {
        const tla_parameter *p = &variant->parameters[i];
        if (p->role > TLA_SCRATCH) continue;
        if (!tla_declare(plan, i)) return tla_fail(TLA_BAD_ARGUMENTS, "these sizes give %s no shape", p->text);
        if (p->role == TLA_INPUT && tla_check_layout(p, arguments[p->argument].input, &plan->declared[i]))
            return TLA_BAD_ARGUMENTS;
    }
    return TLA_OK;
}

// `variants` ends with one that has no chip.
static int tla_choose(const char *op, const tla_variant *variants, const tla_argument *arguments, tla_plan *plan) {
    char chip[64] = "";
    tla_message[0] = 0;
    int code = TLA_CALL(rtGetSocVersion, chip, sizeof chip - 1);
    if (code) return code;
    code = tla_fail(TLA_WRONG_CHIP, "%s has no variant for this machine's %s", op, chip);
    for (const tla_variant *variant = variants; variant->chip; variant++) {
        if (strcmp(variant->chip, chip) || !variant->binary_bytes) continue;
        tla_fail(0, code == TLA_WRONG_CHIP ? " that takes these arguments:\n  " : "\n  ");
        if (!(code = tla_try(variant, arguments, plan))) return tla_message[0] = 0, TLA_OK;
    }
    return code;
}

static int tla_prepare(const char *op, const tla_variant *variants, const tla_argument *arguments, uint64_t *bytes) {
    tla_plan plan;
    int code = tla_choose(op, variants, arguments, &plan);
    if (code) return code;
    for (int i = 0; i < plan.variant->count; i++) {
        const tla_parameter *p = &plan.variant->parameters[i];
        if (p->role != TLA_OUTPUT) continue;
        tla_tensor *output = arguments[p->argument].output;
        if (!output) return tla_fail(TLA_BAD_ARGUMENTS, "%s is NULL", p->text);
        plan.declared[i].data = output->data;
        *output = plan.declared[i];
    }
    if (bytes) *bytes = (uint64_t)plan.workspace_bytes;
    return TLA_OK;
}

// Launching

// A binary on one device. The runtime knows its kernel by this struct's address. It stays registered until
// the process ends, since a launch of it may still be in a stream.
typedef struct tla_stub {
    const unsigned char *binary;
    int32_t device;
    struct tla_stub *next;
} tla_stub;

static int tla_register(const tla_variant *variant, const tla_stub *stub) {
    uint32_t magic = variant->is_vector ? TLA_VECTOR_MAGIC : TLA_MAGIC;
    tla_device_binary binary = {magic, 0, variant->binary, variant->binary_bytes};
    void *handle;
    char name[80];
    snprintf(name, sizeof name, "%s_%" PRIxPTR, variant->symbol, (uintptr_t)stub);
    int code = TLA_CALL(rtDevBinaryRegister, &binary, &handle);
    if (!code && (code = TLA_CALL(rtFunctionRegister, handle, stub, name, variant->symbol, 0)))
        rtDevBinaryUnRegister(handle);
    return code;
}

static int tla_load(const tla_variant *variant, const tla_stub **found) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static tla_stub *stubs;
    int32_t device;
    int code = TLA_CALL(rtGetDevice, &device);
    if (code) return code;
    pthread_mutex_lock(&lock);
    tla_stub *stub = stubs;
    while (stub && (stub->binary != variant->binary || stub->device != device)) stub = stub->next;
    if (!stub) {
        stub = malloc(sizeof *stub);
        code = stub ? tla_register(variant, stub) : tla_fail(TLA_NO_HOST_MEMORY, "the host is out of memory");
        if (code) {
            free(stub);
        } else {
            *stub = (tla_stub){variant->binary, device, stubs};
            stubs = stub;
        }
    }
    if (!code) *found = stub;
    pthread_mutex_unlock(&lock);
    return code;
}

// Gives each of the plan's tensors its address, and checks that none which is written overlaps another.
static int tla_place(const tla_argument *arguments, char *workspace, tla_plan *plan) {
    const tla_parameter *parameters = plan->variant->parameters;
    for (int i = 0; i < plan->variant->count; i++) {
        const tla_parameter *p = &parameters[i];
        if (p->role > TLA_SCRATCH) continue;
        const tla_tensor *given = p->role == TLA_SCRATCH ? NULL : arguments[p->argument].input;
        if (p->role == TLA_OUTPUT && (tla_check_form(p, given) || tla_check_layout(p, given, &plan->declared[i])))
            return TLA_BAD_ARGUMENTS;
        plan->declared[i].data = given ? given->data : workspace + plan->offsets[i];
        if (!plan->declared[i].data && plan->bytes[i]) return tla_fail(TLA_BAD_ARGUMENTS, "%s has no data", p->text);
        for (int j = 0; j < i; j++) {
            const tla_parameter *other = &parameters[j];
            if (other->role <= TLA_SCRATCH && (p->written || other->written) && !tla_lie_apart(plan, i, j))
                return tla_fail(TLA_BAD_ARGUMENTS, "%s overlaps %s, and one is written", p->text, other->text);
        }
    }
    return TLA_OK;
}

// The nearest number of that precision. The kernel gets it as a float, and narrows it exactly.
static float tla_rounded(double value, int fraction_bits, int least_exponent) {
    if (!isfinite(value) || value == 0) return (float)value;
    int last = (ilogb(value) > least_exponent ? ilogb(value) : least_exponent) - fraction_bits;
    return (float)ldexp(nearbyint(ldexp(value, -last)), last);
}

// The argument block is a C struct, and the hosts of these cards are little-endian.
typedef struct {
    _Alignas(8) unsigned char bytes[8 * (TLA_MOST_PARAMETERS + 5)];
    uint32_t size;
} tla_block;

static void tla_put(tla_block *block, uint64_t bits, int size) {
    block->size = (block->size + size - 1) / size * size;
    memcpy(block->bytes + block->size, &bits, (size_t)size);
    block->size += size;
}

static uint64_t tla_bits(const tla_plan *plan, int position, const tla_argument *arguments) {
    const tla_parameter *p = &plan->variant->parameters[position];
    if (p->role <= TLA_SCRATCH) return (uintptr_t)plan->declared[position].data;
    if (p->role != TLA_REAL) return (uint64_t)plan->values[p->name];
    double wide = arguments[p->argument].real;
    float narrow = p->dtype == TLA_FLOAT16    ? tla_rounded(wide, 10, -14)
                   : p->dtype == TLA_BFLOAT16 ? tla_rounded((float)wide, 7, -126)
                                              : (float)wide;
    uint64_t bits = 0;
    memcpy(&bits, p->field_bytes == 8 ? (void *)&wide : (void *)&narrow, (size_t)p->field_bytes);
    return bits;
}

static int tla_launch(const char *op, const tla_variant *variants, const tla_argument *arguments, void *workspace,
                      uint64_t workspace_bytes, void *stream) {
    tla_plan plan;
    int code = tla_choose(op, variants, arguments, &plan);
    if (code) return code;
    if ((workspace ? workspace_bytes : 0) < (uint64_t)plan.workspace_bytes)
        return tla_fail(TLA_BAD_ARGUMENTS, "%s needs a workspace of %" PRId64 " bytes", op, plan.workspace_bytes);
    if ((code = tla_place(arguments, workspace, &plan)) || plan.blocks <= 0) return code;
    const tla_stub *stub = NULL;
    uint64_t ffts = 0;
    uint32_t ffts_length;
    if ((code = tla_load(plan.variant, &stub))) return code;
    if (plan.variant->has_ffts && (code = TLA_CALL(rtGetC2cCtrlAddr, &ffts, &ffts_length))) return code;
    tla_block block = {.size = 0};
    tla_put(&block, ffts, 8);
    tla_put(&block, 0, 8);  // the lock, which these kernels do not take
    tla_put(&block, plan.own_workspace_bytes > 0 ? (uintptr_t)workspace : 0, 8);
    for (int i = 0; i < plan.variant->count; i++)
        tla_put(&block, tla_bits(&plan, i, arguments), plan.variant->parameters[i].field_bytes);
    for (int axis = 0; axis < 3; axis++) tla_put(&block, axis ? 1 : (uint64_t)plan.blocks, 4);
    return TLA_CALL(rtKernelLaunch, stub, (uint32_t)plan.blocks, block.bytes, (block.size + 7) / 8 * 8, NULL, stream);
}
