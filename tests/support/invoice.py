"""A small project with a bug, for the manual's pictures."""

TASK = "The invoice tests fail by a cent. Find out why and fix it."

FILES = {
    "invoice.py": """\
from decimal import Decimal


def total(price, tax):
    return (Decimal(price) * (1 + Decimal(tax))).quantize(Decimal("0.01"))
""",
    "test_invoice.py": """\
import unittest

from invoice import total


class Totals(unittest.TestCase):
    def test_tax(self):
        self.assertEqual(str(total("10.00", "0.20")), "12.00")

    def test_half_a_cent(self):
        self.assertEqual(str(total("2.50", "0.05")), "2.63")
""",
}

TEST = "python3 -B -m unittest"
FIX = """sed -i 's/import Decimal/import ROUND_HALF_UP, Decimal/; s/"0.01")/&, ROUND_HALF_UP/' invoice.py"""
