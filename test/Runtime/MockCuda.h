#ifndef XOPT_TEST_RUNTIME_MOCKCUDA_H
#define XOPT_TEST_RUNTIME_MOCKCUDA_H

#include <functional>

/// Runs `work`, or adds it to the stream's capture. Fails for a stream whose
/// capture has ended.
bool enqueueOnMock(void *stream, const std::function<void()> &work);

#endif // XOPT_TEST_RUNTIME_MOCKCUDA_H
