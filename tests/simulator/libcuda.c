/* cuda-bindings finds every function of the driver through this one. driver.py sets `resolve`. */
void *(*resolve)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
    *function = resolve(name);
    return 0;
}
