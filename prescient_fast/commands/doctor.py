"""`prescient doctor`."""

from prescient_fast.commands.options import Device
from prescient_fast.errors import UserError


def doctor(device: Device = "auto") -> None:
    """Print versions, say what runs on which kernel here, and check each against torch's own."""
    from prescient_fast.doctor import checks, versions
    from prescient_fast.ops.devices import choose_device
    from prescient_fast.ops.extract import extension_obstacle

    chosen, failures = choose_device(device), 0
    for name, value in versions(chosen).items():
        print(f"{name}: {value}")
    print(f"extraction extension: {extension_obstacle(chosen) or 'in use'}")
    for case, path, errors in checks(chosen):
        print(f"\n{case}\n  {path}\n  {'error against fp64':<20}{'ours':>9}{'torch':>9}")
        for name, pair in errors.items():
            print(f"  {name:<20}{pair.ours:>9.1e}{pair.stock:>9.1e}{'' if pair.passed else '  FAILED'}")
            failures += not pair.passed
    if failures:
        raise UserError(
            f"{failures} results miss the accuracy rule; PRESCIENT_BACKEND=torch avoids the kernels"
        )
    print("\nEvery result meets the accuracy rule.")
