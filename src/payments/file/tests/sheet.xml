<worksheet><sheetData>
<row r="1"><c r="A1" t="inlineStr"><is><t>Payroll</t></is></c></row>
<row r="3"><c r="A3" t="inlineStr"><is><t>Reference</t></is></c><c r="B3" t="inlineStr"><is><t>To</t></is></c><c r="C3" t="inlineStr"><is><t>Amount</t></is></c><c r="D3" t="inlineStr"><is><t>Asset</t></is></c></row>
<row r="4"><c r="A4"><v>1007</v></c><c r="B4" t="inlineStr"><is><t>@bob</t></is></c><c r="C4"><v>0.30000000000000004</v></c><c r="D4" t="inlineStr"><is><t>EUR</t></is></c></row>
<row r="900000"><c r="A900000" t="inlineStr"><is><t>B-2</t></is></c><c r="B900000" t="inlineStr"><is><t>@bob</t></is></c><c r="C900000" t="inlineStr"><is><t>1.250,50 EUR</t></is></c><c r="D900000" t="inlineStr"><is><t>eur</t></is></c></row>
</sheetData></worksheet>
