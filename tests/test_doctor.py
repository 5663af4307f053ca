import pytest

from prescient_fast import cli
from prescient_fast.ops import lstm_passes


def doctor(device, capsys):
    with pytest.raises(SystemExit) as ending:
        cli.main(["doctor", "--device", device.type])
    return ending.value.code, capsys.readouterr()


def test_doctor_checks_the_kernels(kernel_device, capsys):
    status, printed = doctor(kernel_device, capsys)
    assert status == 0, printed.out
    assert "torch: 2." in printed.out and "portable: " in printed.out and "fused head" in printed.out


def test_doctor_fails_on_a_wrong_result(kernel_device, capsys, monkeypatch):
    product = lstm_passes.product
    monkeypatch.setattr(lstm_passes, "product", lambda *arguments: product(*arguments) * 1.001)
    status, printed = doctor(kernel_device, capsys)
    assert status == 1 and "FAILED" in printed.out and "accuracy rule" in printed.err
