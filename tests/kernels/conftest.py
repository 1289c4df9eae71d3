import pytest
import torch

from normlab.kernels import library
from normlab.kernels.fused import Fused


# A CPU with AVX-512 also checks the narrower vectors that most others use.
@pytest.fixture(params=["AVX512", "AVX2"] if library.INSTRUCTIONS == "AVX512" else [library.INSTRUCTIONS])
def calls(request, monkeypatch, c_compiler):
    """The kernels are on. The set gets the class of each module that runs as a program, and each other kernel."""
    seen, routine, run = set(), Fused.routine, library.run

    def noting_modules(fused, *arguments):
        if (found := routine(fused, *arguments)) is not None:
            seen.add(type(fused.module).__name__ if fused is vars(fused.module).get("forward") else "heads")
        return found

    def noting_kernels(kernel, structure):
        seen.update({kernel} - {"program"})
        run(kernel, structure)

    monkeypatch.setattr(Fused, "routine", noting_modules)
    monkeypatch.setattr(library, "run", noting_kernels)
    threads = torch.get_num_threads()
    with library.using(library.load(request.param)):
        yield seen
    torch.set_num_threads(threads)
