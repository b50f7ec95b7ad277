"""AArch64's relocations, on any machine. The instructions are as an assembler encodes them."""

import pytest

from pijit.errors import CompilerError
from pijit.runtime.relocations import ARCHITECTURES, Relocation

PLACE, STUB = 0x7F00_0000_5008, 0x7F00_0000_0020


def relocated(kind, instruction, symbol):
    patch = ARCHITECTURES[183].relocate(Relocation(kind, 0, PLACE, symbol, STUB), instruction)
    return int.from_bytes(patch, "little")


@pytest.mark.parametrize(
    ("kind", "instruction", "symbol", "expected"),
    [
        pytest.param(283, 0x94000000, PLACE - 8, 0x97FFFFFE, id="bl back"),
        pytest.param(283, 0x94000000, PLACE + (5 << 30), 0x97FFEC06, id="bl by the stub"),
        pytest.param(275, 0x90000000, PLACE + 0x4FF8, 0xB0000020, id="adrp"),
        pytest.param(311, 0x90000008, 1 << 20, 0xF0FFFFC8, id="adrp of the table"),
        pytest.param(312, 0xF9400108, 1 << 20, 0xF9401508, id="ldr from the table"),
        pytest.param(277, 0x91000000, PLACE + 0x121, 0x9104A400, id="add"),
        pytest.param(299, 0x3DC00100, PLACE + 0xFE8, 0x3DC3FD00, id="ldr of a vector"),
    ],
)
def test_an_address_is_written_into_the_instruction(kind, instruction, symbol, expected):
    assert relocated(kind, instruction, symbol) == expected


@pytest.mark.parametrize(("kind", "symbol"), [(275, PLACE + (5 << 30)), (9999, PLACE)])
def test_what_cannot_be_written_is_an_error(kind, symbol):
    with pytest.raises(CompilerError):
        relocated(kind, 0x90000000, symbol)
