// The message that the package's `last_error` returns.
#pragma once

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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
