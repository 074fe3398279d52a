// Works out a call's dynamic sizes and strides, and where its tensors' elements lie.
#pragma once

#include "tables.h"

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
