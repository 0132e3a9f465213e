<?xml version="1.0" encoding="UTF-8"?>
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:pain.001.001.09">
  <CstmrCdtTrfInitn>
    <GrpHdr>
      <MsgId>MSG-1</MsgId><CreDtTm>2026-05-29T08:00:00Z</CreDtTm>
      <NbOfTxs>2</NbOfTxs><CtrlSum>1512.5</CtrlSum>
      <InitgPty><Nm>Acme</Nm></InitgPty>
    </GrpHdr>
    <PmtInf>
      <PmtInfId>GROUP-1</PmtInfId><PmtMtd>TRF</PmtMtd><NbOfTxs>2</NbOfTxs>
      <ReqdExctnDt><Dt>2026-05-29</Dt></ReqdExctnDt>
      <Dbtr><Nm>Acme</Nm></Dbtr>
      <DbtrAcct><Id><IBAN>NL91ABNA0417164300</IBAN></Id></DbtrAcct>
      <DbtrAgt><FinInstnId><BICFI>NRTHNL2A</BICFI></FinInstnId></DbtrAgt>
      <CdtTrfTxInf>
        <PmtId><InstrId>I-1</InstrId><EndToEndId>E-1</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">1500.00</InstdAmt></Amt>
        <CdtrAgt><FinInstnId><BICFI>STHBDEFF123</BICFI></FinInstnId></CdtrAgt>
        <Cdtr><Nm>Zo&#235; &amp; Co</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>DE89370400440532013000</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd><![CDATA[=1+1 <b>Invoice 7</b>]]></Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><InstrId>I-2</InstrId><EndToEndId>NOTPROVIDED</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">12.50000</InstdAmt></Amt>
        <Cdtr><Nm>Bob</Nm></Cdtr>
        <CdtrAcct><Prxy><Id>@bob</Id></Prxy></CdtrAcct>
      </CdtTrfTxInf>
    </PmtInf>
  </CstmrCdtTrfInitn>
</Document>
