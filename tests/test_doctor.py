import pytest

from prescient_fast import cli


def doctor(device, capsys):
    with pytest.raises(SystemExit) as ending:
        cli.main(["doctor", "--device", device.type])
    return ending.value.code, capsys.readouterr()


def test_doctor_checks_the_kernels(kernel_device, capsys):
    status, printed = doctor(kernel_device, capsys)
    assert status == 0, printed.out
    assert "torch: 2." in printed.out and "solo: " in printed.out and "fused head" in printed.out


def test_doctor_fails_on_a_wrong_result(kernel_device, capsys, monkeypatch):
    from prescient_fast.kernels import layer_forward

    product = layer_forward.product
    monkeypatch.setattr(layer_forward, "product", lambda *arguments: product(*arguments) * 1.002)
    status, printed = doctor(kernel_device, capsys)
    assert status == 1 and "FAILED" in printed.out and "accuracy rule" in printed.err
