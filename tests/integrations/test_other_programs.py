"""Files that other programs write are paid, and one reads ours. Run them with scripts/test-integrations."""

import subprocess
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import clusters
import openpyxl
import pytest
from pycamt.parser import Camt053Parser
from sepaxml import SepaTransfer

ALICE, ZOE = "DE89370400440532013000", "NL91ABNA0417164300"


class Bank:
    """Alice pays. Zoë is a customer of bob, the bank ABNANL2A."""

    def __init__(self, network: clusters.Network) -> None:
        self.network, self.folder, self.bob = network, network.folder, network.addresses["bob"]
        (self.folder / "book.csv").write_text(
            f"name,address\n{ALICE},{network.addresses['alice']}\nABNANL2A,{self.bob}\n"
        )
        subprocess.check_call([clusters.QUORATE, "key", "new", "--sealing", self.folder / "bob.seal"])
        self.run("account publish-key bob.seal --key accounts/bob.key")

    def run(self, words: str) -> Any:
        return clusters.result(self.network.command(words), 60)

    def pay(self, file: str, options: str = "") -> None:
        self.run(f"pay {file} --batch may --key accounts/alice.key --addresses book.csv {options}")

    def received(self) -> dict[str, int]:
        return {
            line["reference"]: int(line["delta"]) for line in self.run(f"movements {self.bob}")["movements"]
        }


@pytest.fixture
def bank() -> Iterator[Bank]:
    with clusters.quorate(1, version=2) as network:
        network.wait_until_ready()
        yield Bank(network)


def write_pain(bank: Bank, schema: str) -> None:
    debtor = {"name": "Alice AG", "IBAN": ALICE, "BIC": "COBADEFFXXX", "batch": True, "currency": "EUR"}
    sepa = SepaTransfer(debtor, schema=schema, clean=False)
    for reference, cents in [("INV-1", 125_050), ("INV-2", 7)]:
        creditor = {"name": "Zoë & Co <BV>", "IBAN": ZOE, "BIC": "ABNANL2A"}
        terms = {"amount": cents, "execution_date": date(2020, 1, 1), "endtoend_id": reference}
        sepa.add_payment(creditor | terms | {"description": f"Invoice {reference}"})
    (bank.folder / "pain.xml").write_bytes(sepa.export(validate=True))


@pytest.mark.parametrize("schema", ["pain.001.001.03", "pain.001.001.09"])
def test_sepaxmls_file_is_paid_once_though_each_export_has_a_new_id(bank: Bank, schema: str) -> None:
    for _ in range(2):
        write_pain(bank, schema)
        bank.pay("pain.xml")
    assert bank.received() == {"INV-1": 125_050, "INV-2": 7}
    assert bank.run(f"account show {bank.bob}")["amounts"]["EUR"] == "1001250.57"


@pytest.mark.parametrize("version", [2, 8])
def test_pycamt_finds_the_same_balances_and_customers(bank: Bank, version: int) -> None:
    write_pain(bank, "pain.001.001.03")
    bank.pay("pain.xml")
    end = datetime.now(UTC).isoformat()
    options = f"--camt-version {version} --asset EUR --sealing-key bob.seal --to {end}"
    bank.run(f"statement {bank.bob} --camt053 day.xml {options}")
    parser = Camt053Parser((bank.folder / "day.xml").read_bytes())
    [statement] = parser.get_statement_info()
    balances = [Decimal(statement[name]) for name in ("OpeningBalance", "ClosingBalance")]
    assert balances == [1_000_000, Decimal("1001250.57")]
    fields = ("EndToEndId", "Amount", "CreditDebitIndicator", "CreditorName", "CreditorIBAN", "DebtorIBAN")
    assert sorted(tuple(map(entry.get, fields)) for entry in parser.get_transactions()) == [
        ("INV-1", "1250.50", "CRDT", "Zoë & Co <BV>", ZOE, ALICE),
        ("INV-2", "0.07", "CRDT", "Zoë & Co <BV>", ZOE, ALICE),
    ]


def test_a_workbook_is_paid_alike_from_openpyxl_and_after_libreoffice_has_saved_it(bank: Bank) -> None:
    book = openpyxl.Workbook()
    book.worksheets[0].append(["Notes on this month"])
    sheet = book.create_sheet("May")
    sheet.append(["Reference", "To", "Amount", "Asset"])
    for reference, amount in [(1041, 0.1 + 0.2), ("INV-2", 1250.5), ("Zoë", "19.99")]:
        sheet.append([reference, bank.bob, amount, "USD"])
    book.save(bank.folder / "may.xlsx")
    bank.pay("may.xlsx")

    # openpyxl does not work a formula out, and LibreOffice does.
    sheet.append(["sum", bank.bob, "=C2+C3", "USD"])
    book.save(bank.folder / "may.xlsx")
    with pytest.raises(RuntimeError):
        bank.pay("may.xlsx")
    office = f"soffice -env:UserInstallation=file://{bank.folder}/office --headless --convert-to xlsx --outdir saved"
    subprocess.run([*office.split(), "may.xlsx"], cwd=bank.folder, check=True, timeout=300)
    bank.pay("saved/may.xlsx")
    assert bank.received() == {"1041": 30, "INV-2": 125_050, "Zoë": 1999, "sum": 125_080}
