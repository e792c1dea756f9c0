"""PyTorch's own distributed tests, aimed at "uet". It fails unless none fails and enough pass."""

import multiprocessing
import os
import sys
import tempfile
import unittest

LEAST_PASSES = 66

with tempfile.TemporaryDirectory() as folder:
    os.environ.update(
        BACKEND="uet", WORLD_SIZE="3", TEMP_DIR=folder, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo"
    )
    from torch.testing._internal.common_distributed import DistTestCases

    for feature in ("ddp", "subgroup"):
        DistTestCases.backend_feature[feature].add("uet")
    from torch.testing._internal.distributed.distributed_test import DistributedTest, TestDistBackend

    class TestUet(TestDistBackend, DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

    result = unittest.main(defaultTest=sys.argv[1:] or "TestUet", argv=sys.argv[:1], exit=False).result

passes = result.testsRun - len(result.skipped) - len(result.failures) - len(result.errors)
print(f"{passes} passed, {len(result.skipped)} skipped, {len(result.failures) + len(result.errors)} failed")
sys.exit(not result.wasSuccessful() or passes < LEAST_PASSES)
