<Envelope xmlns="urn:example:envelope" xmlns:p="urn:iso:std:iso:20022:tech:xsd:pacs.009.001.08">
  <AppHdr xmlns="urn:iso:std:iso:20022:tech:xsd:head.001.001.02"><BizMsgIdr>B-1</BizMsgIdr></AppHdr>
  <p:Document>
    <p:FICdtTrf>
      <p:GrpHdr><p:MsgId>MSG-2</p:MsgId><p:NbOfTxs>1</p:NbOfTxs></p:GrpHdr>
      <p:CdtTrfTxInf>
        <p:PmtId><p:EndToEndId>E-9</p:EndToEndId><p:UETR>8a562c67-ca16-48ba-b074-65581be6f011</p:UETR></p:PmtId>
        <p:IntrBkSttlmAmt Ccy="EUR">950</p:IntrBkSttlmAmt>
        <p:IntrBkSttlmDt>2026-05-29+02:00</p:IntrBkSttlmDt>
        <p:Dbtr><p:FinInstnId><p:BICFI>NRTHNL2AXXX</p:BICFI></p:FinInstnId></p:Dbtr>
        <p:Cdtr><p:FinInstnId><p:BICFI>STHBDEFF</p:BICFI></p:FinInstnId></p:Cdtr>
      </p:CdtTrfTxInf>
    </p:FICdtTrf>
  </p:Document>
</Envelope>
